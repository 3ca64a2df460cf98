project_name: field_notes
schema_path: schema
tool_path: [tools]
seed_data_path: seed_data
default_agent_config:
  model_vendor: openai
  model_name: mock
  api_key: OPENAI_API_KEY
