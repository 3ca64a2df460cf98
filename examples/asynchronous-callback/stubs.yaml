submit-transcription:
  output: {job_id: job-12}
"callback:transcribe":
  output: {transcript: My router drops the connection every evening. We will send you a new one.}
call-summariser:
  output: {summary: The customer's router is faulty and will be replaced.}
