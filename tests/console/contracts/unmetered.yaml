# The gate keeps the run open after its call to the model.
workflow_id: unmetered
agent_roles:
  quiet: {instructions: Answer without usage.}
  echo: {}
approval_requirements:
  - {before: repeat}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: ask, agent_role: quiet}
    - {step_id: repeat, agent_role: echo}
