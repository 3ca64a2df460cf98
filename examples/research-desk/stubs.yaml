desk-planner:
  output:
    status: done
    subgoals:
      - {id: costs, role: desk-researcher, goal: Compare the running costs of electric and diesel vans.}
      - {id: drawbacks, role: desk-researcher, goal: Find where electric vans have let fleets down.}
# One answer for each subgoal.
desk-researcher:
  - output:
      claims:
        - {claim: One fleet cut its running costs by 30%., source: "https://fleet.example.com/costs", quote: Our running costs fell by 30%.}
        - {claim: Electric vans never break down., source: "https://fleet.example.com/costs", quote: We had fewer repairs.}
  - output:
      claims:
        - {claim: Range fell by a third in a winter test., source: "https://tests.example.com/winter", quote: At -10 °C the vans lost a third of their range.}
# One answer for each claim.
desk-sceptic:
  - output: {vote: approve}
  - output: {vote: reject}
  - output: {vote: approve}
desk-editor:
  output_from:
    answer: if(previous, 'Yes, for routes that leave a third of the range to spare.', 'The question is unanswered.')
    ranked_claims: pluck(previous, 'claim')
