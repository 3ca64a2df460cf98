risk-rater: {output: {risky: true}}
quick-look: {output: {defects: []}}
as-attacker: {output: {defects: [Line 18 accepts an expired session.]}}
as-operator: {output: {defects: [Line 18 throws if there is no session.]}}
defect-judge:
  # Its input is the two reviews by step id. It upholds the first.
  output_from: {defects: previous.as-attacker.defects}
