# One answer for each file.
read-route-file:
  - output:
      path: routes/invoices.js
      text: |
        app.get('/invoices/:id', signedIn, (req) => invoices.find(req.params.id))
        app.delete('/invoices/:id', adminOnly, (req) => invoices.remove(req.params.id))
  - output: {path: routes/health.js, text: "app.get('/health', () => 'ok')"}
route-auditor:
  - output:
      findings:
        - file: routes/invoices.js
          flaw: Any customer can read any invoice.
          code: "app.get('/invoices/:id', signedIn, (req) => invoices.find(req.params.id))"
        - file: routes/invoices.js
          flaw: Anyone can delete an invoice.
          code: "app.delete('/invoices/:id', adminOnly, (req) => invoices.remove(req.params.id))"
  - output: {findings: []}
flaw-verifier:
  output_from: {vote: "if(previous.code CONTAINS 'adminOnly', 'reject', 'approve')"}
