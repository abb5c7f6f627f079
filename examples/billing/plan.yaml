objective: Charge every customer who is due, and send each a receipt
inputs:
  customers: 5000
steps:
  - id: customers
    tool: list_customers
    args: {count: "${inputs.customers}"}
  - id: bills
    for_each: ${customers}
    on_failure: continue          # a declined card stops that customer's email, and nothing else
    steps:
      - id: account
        tool: look_up
        args: {customer: "${item}"}
      - id: pay
        tool: charge
        args: {customer: "${item}", amount: "${account.due}"}
      - id: mail
        tool: send_email
        args: {to: "${account.email}", body: "We charged ${pay.amount} USD. Your receipt is number ${pay.id}."}
    output: ${pay.amount}
  - id: summary
    after: any
    output:
      charged: ${len([amount for amount in bills if amount != null])}
      total: ${sum([amount for amount in bills if amount != null])}
      not_charged: ${[customer for customer, amount in zip(customers, bills) if amount == null]}
output: ${summary}
