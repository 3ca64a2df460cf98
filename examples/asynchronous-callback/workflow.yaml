workflow_id: call-summary
name: Call summary
version: 1.0.0
domain: support
purpose: Have a recorded call transcribed by an outside service, wait for its reply, and summarise it.
workflow_class: asynchronous-callback

trigger_type: event
trigger_source: support.call.recorded
input_contract: {call_id: string, recording_url: string}
validation_rules: []

agent_roles:
  call-summariser:
    model: default
    instructions: Summarise the support call in one sentence.
    prompt: "{{ transcribe.transcript }}"
    output_schema: {summary: string}

tool_dependencies:
  # A fleet's workers and gateways need this in quorate.toml:
  #   secrets = ["SPEECH_TOKEN@speech.example.com", "SPEECH_CALLBACK_KEY@callbacks"]
  submit-transcription:
    http:
      url: https://speech.example.com/v1/jobs
      headers: {Authorization: "Bearer ${SPEECH_TOKEN}"}
    effect: write
    idempotent: true
    input_schema: {recording_url: string}

execution_pattern:
  primary: sequential
  steps:
    - step_id: transcribe
      step_type: deterministic
      function_ref: submit-transcription
      with: {recording_url: input.recording_url}
      callback:
        schema: {transcript: string}
        timeout_ms: 3600000
        secret_env: SPEECH_CALLBACK_KEY
    - {step_id: summarise, step_type: agent-driven, agent_role: call-summariser}
    - step_id: file
      step_type: deterministic
      transform: set
      settings:
        fields: {call_id: input.call_id}

output_contract:
  result_schema: {call_id: string, summary: string}

idempotency_strategy: {key: input.call_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: [submit-transcription]
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [speech.example.com]
