workflow_id: private
transcripts: false
agent_roles:
  analyst: {instructions: Assess the risk., prompt: "Change: {{ input.change }}"}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: assess, agent_role: analyst}
