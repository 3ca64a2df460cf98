- name: the job's reply is summarised
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {call_id: C-914, summary: The customer's router is faulty and will be replaced.}

- name: a busy service is tried again
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    submit-transcription: {fail_times: 1, then_output: {job_id: job-13}}
  expect: {status: success}

- name: a refused job is not waited for
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    submit-transcription: {error: {code: TOOL_REFUSED, message: The recording cannot be read.}}
  expect: {status: failure, errors.0.code: TOOL_REFUSED}

- name: a reply without a transcript is not used
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    "callback:transcribe": {output: {language: en}}
  expect: {status: failure, errors.0.code: OUTPUT_INVALID}
