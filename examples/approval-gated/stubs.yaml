payout-guard:
  output: {decision: escalate, reason: The amount is above 200 EUR.}
"approval:pay":
  output: approve
pay-refund:
  output: {refund_id: re-501}
reverse-refund:
  output: {reversed: true}
book-refund:
  output: {entry_id: en-77}
