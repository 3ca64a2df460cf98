finance-analyst: {output: {risk: low, finding: Six profitable years and no debt.}}
compliance-analyst: {output: {risk: low, finding: ISO 9001 is current.}}
delivery-analyst: {output: {risk: medium, finding: One plant and 12% late orders.}}
procurement-adviser:
  # Computed from what the aggregator is given: the analyses by task id.
  output_from:
    recommendation: if('high' IN pluck(values(previous), 'risk'), 'decline', 'trial')
    summary: coalesce(previous.delivery.finding, 'The delivery analysis is missing.')
