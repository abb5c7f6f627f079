objective: Report the orders of each region
inputs: {service: "http://127.0.0.1:8100"}
steps:
  - id: asked
    tool: start_export
    args: {service: "${inputs.service}"}
  - id: exported
    wait_for: exported
    depends_on: asked
    returns: {type: object, properties: {file: {type: string, pattern: "^[0-9a-f]+$"}}, required: [file]}
    timeout: 1h
  - id: orders
    tool: download
    args: {service: "${inputs.service}", file: "${exported.file}"}
  - id: totals
    tool: add_up
    args: {orders: "${orders}"}
  - id: text
    tool: describe
    args: {totals: "${totals}", day: "${inputs.scheduled_at}"}
  - id: report
    tool: publish
    args: {text: "${text}"}
output: ${report}
