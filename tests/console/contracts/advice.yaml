workflow_id: advice
agent_roles:
  adviser:
    model: scripted
    stream: true
    max_reasks: 6
    instructions: Advise the customer in one sentence.
    prompt: "Question: {{ input.question }}"
    output_schema: {advice: string}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: advise, agent_role: adviser}
