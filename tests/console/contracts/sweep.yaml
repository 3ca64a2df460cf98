workflow_id: sweep
agent_roles: {echo: {}}
execution_pattern:
  primary: map
  for_each: input.items
  steps:
    - {step_id: look, agent_role: echo}
