workflow_id: payout
agent_roles: {echo: {}}
approval_requirements:
  - {before: pay, approvers: [finance-team]}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: pay, agent_role: echo}
