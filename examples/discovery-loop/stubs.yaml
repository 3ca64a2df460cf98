# One answer for each round. The last repeats, and holds nothing new.
crash-hunter:
  - output:
      findings:
        - {path: "/orders?limit=0", idea: A page size of zero may be divided by.}
        - {path: "/orders?limit=101", idea: It is just above the limit.}
  - output: {findings: [{path: "/orders?since=2025-02-30", idea: The day does not exist.}]}
  - output: {findings: [{path: "/orders?limit=101", idea: The page is too large.}]}
try-request:
  output_from: {path: previous.path, status: "if(previous.path CONTAINS '101', 400, 500)"}
