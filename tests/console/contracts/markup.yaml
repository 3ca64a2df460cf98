workflow_id: markup
agent_roles: {echo: {prompt: "{{ input.text }}"}, broken: {}}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: repeat, agent_role: echo}
    - {step_id: break, agent_role: broken}
