objective: Audit the licences of the installed Python packages
inputs:
  report: build/licences.md
steps:
  - id: packages
    tool: list_packages
  - id: findings
    for_each: ${packages}
    tool: declared_licence
    args: {package: "${item}"}
    fallback:
      tool: licence_from_files
      args: {package: "${item}"}
  - id: report
    tool: write_report
    args: {findings: "${findings}", path: "${inputs.report}"}
output: "Audited ${len(findings)} packages. The report is in ${report}"
