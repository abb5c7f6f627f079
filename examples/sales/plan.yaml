objective: Compare each region's sales in two quarters, and write a report
inputs: {before: 2025-Q2, after: 2025-Q3}

steps:
  - id: quarters
    for_each: ["${inputs.before}", "${inputs.after}"]   # both queries run at once
    tool: sql.query
    args:
      sql: |
        SELECT region, sum(cents) AS cents FROM orders
        WHERE strftime('%Y', day) || '-Q' || ((strftime('%m', day) + 2) / 3) = :quarter
        GROUP BY region
      params: {quarter: "${item}"}
    ensures: len(output) > 0                            # no report on a quarter with no orders

  - id: table
    tool: python.run
    args:
      inputs: {quarters: "${quarters}"}
      code: |
        before, after = [{row["region"]: row["cents"] / 100 for row in rows} for rows in quarters]
        lines = []
        for region in sorted(before | after):
            old, new = before.get(region, 0), after.get(region, 0)
            change = f"{new / old - 1:+.1%}" if old else "new"
            lines.append(f"| {region} | {old:,.2f} | {new:,.2f} | {change} |")
        "\n".join(lines)

  - id: report
    tool: files.write
    args:
      path: report.md
      content: |
        # Sales in ${inputs.after}, against ${inputs.before}

        | Region | ${inputs.before} | ${inputs.after} | Change |
        |---|--:|--:|--:|
        ${table.value}

output: ${report.path}
