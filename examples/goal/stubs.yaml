# One WorkPlan for each round.
inquiry-planner:
  - output:
      status: continue
      subgoals:
        - {id: by-platform, goal: See which platform fell., tool: break-down-metric, arguments: {metric: signups, by: platform}}
  - output:
      status: done
      subgoals:
        - {id: android-changes, goal: See what changed there., tool: list-deployments, arguments: {platform: android}}
        - {id: link, goal: Say whether a deployment fits the fall., role: segment-analyst, depends_on: [by-platform, android-changes]}
break-down-metric: {output: {android: -41, ios: 1, web: 0}}
list-deployments: {output: [a new sign-up form]}
segment-analyst:
  output_from: {reading: "'Android fell after ' + previous.inputs.android-changes[0] + '.'"}
inquiry-reporter:
  output_from:
    cause: coalesce(previous.goal_state.link.reading, 'It is not known.')
    evidence: keys(previous.goal_state)
