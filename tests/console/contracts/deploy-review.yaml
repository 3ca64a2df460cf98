workflow_id: deploy-review
input_contract: {change: string}
agent_roles:
  analyst: {instructions: Assess the risk., prompt: "Change: {{ input.change }}"}
  security: {instructions: Vote on security.}
  reliability: {instructions: Vote on reliability.}
  testing: {instructions: Vote on testing.}
  announcer: {instructions: Write the release note.}
approval_requirements:
  - {before: announce, approvers: [release-team]}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: assess, agent_role: analyst}
    - step_id: review
      execution_pattern:
        primary: consensus
        voters: [{agent_role: security}, {agent_role: reliability}, {agent_role: testing}]
        quorum: {required: 2}
    - {step_id: announce, agent_role: announcer, with: {change: input.change, risk: assess.risk, review: review.decision}}
