openapi: 3.1.0
info:
  title: Quorate
  version: "1"
  description: |
    The HTTP API of a Quorate gateway. Each operation names the scope that its key needs in `x-scope`; `admin` includes
    the others. A gateway with the setting `keyless` takes no key until the first is made, and till then answers only
    on loopback.
    Objects may gain fields in later releases. Times are RFC 3339, in UTC.
security: [{key: []}, {arcflowKey: []}, {}]
paths:
  /v1/me:
    get:
      operationId: me
      summary: Whose key this is, and what it allows
      responses:
        "200": {description: The caller, content: {application/json: {schema: {$ref: "#/components/schemas/Caller"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows:
    get:
      operationId: listWorkflows
      x-scope: read
      summary: List what is deployed
      responses:
        "200":
          description: All workflows
          content:
            application/json:
              schema:
                type: object
                required: [workflows]
                properties: {workflows: {type: array, items: {$ref: "#/components/schemas/Workflow"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: deploy
      x-scope: admin
      summary: Deploy a contract
      description: Its sub-workflows must be deployed already. A contract with errors is `INVALID_DEFINITION`, with `faults`.
      parameters:
        - {$ref: "#/components/parameters/Draft"}
        - {name: alias, in: query, description: A name to point at this version, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object}}
          application/yaml: {schema: {type: object}}
      responses:
        "200":
          description: It is deployed
          content:
            application/json:
              schema:
                type: object
                required: [workflow_id, version, released, changed, current, warnings]
                properties:
                  workflow_id: {type: string}
                  version: {type: string}
                  released: {type: boolean}
                  changed: {type: boolean}
                  current: {type: string, description: The version that new runs get}
                  warnings: {type: array, items: {$ref: "#/components/schemas/Fault"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    get:
      operationId: getWorkflow
      x-scope: read
      summary: One workflow's versions
      responses:
        "200": {$ref: "#/components/responses/Workflow"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/runs:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: startRun
      x-scope: trigger
      summary: Start a run
      description: |
        The body is the input, as JSON, whatever its `Content-Type`. An empty body is `{}`.
        With `stream`, the answer has the events of `streamRun`. A caller without the scope `read` gets the text of
        `public` steps alone, and a token's `outcome` is a `PublicOutcome`. To connect again, repeat the request with
        the same `Idempotency-Key`.
      parameters:
        - {$ref: "#/components/parameters/Wait"}
        - {$ref: "#/components/parameters/Timeout"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/Visitor"}
        - {name: stream, in: query, description: "Stream the run's text, and then its outcome. It takes neither `wait` nor `timeout`", schema: {type: boolean, default: false}}
        - {name: version, in: query, description: "A version, a range or an alias", schema: {type: string}}
        - {name: correlation_id, in: query, schema: {type: string, minLength: 1, maxLength: 512}}
        - {name: traceparent, in: header, description: The run joins this trace, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {}}}}
      responses:
        "200":
          description: "With `wait`, the run has ended, however it did. With `stream`, events"
          content:
            application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/PublicOutcome"}]}}
            text/event-stream: {}
        "202": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/pause:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: pause
      x-scope: admin
      summary: Hold its steps
      responses:
        "200": {$ref: "#/components/responses/Workflow"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/resume:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: resume
      x-scope: admin
      summary: Let it go on
      responses:
        "200": {$ref: "#/components/responses/Workflow"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/rollback:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: rollBack
      x-scope: admin
      summary: Point new runs at an earlier version
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {to: {type: string, description: "By default, the version before the current one"}}
      responses:
        "200": {$ref: "#/components/responses/Workflow"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/aliases/{alias}:
    parameters:
      - {$ref: "#/components/parameters/WorkflowId"}
      - {name: alias, in: path, required: true, schema: {type: string}}
    post:
      operationId: setAlias
      x-scope: admin
      summary: Point a name at a version
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [version], properties: {version: {type: string}}}}}
      responses:
        "204": {description: It points there}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/versions/{version}:
    parameters:
      - {$ref: "#/components/parameters/WorkflowId"}
      - {name: version, in: path, required: true, schema: {type: string}, example: 1.0.0}
    put:
      operationId: arcflowPublish
      tags: [ArcFlow]
      x-scope: admin
      summary: Publish an ArcFlow bundle
      parameters: [{$ref: "#/components/parameters/Draft"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [workflow, agents]
              properties: {workflow: {type: object}, agents: {type: array}, published_by: {type: [string, "null"]}}
      responses:
        "200": {$ref: "#/components/responses/Published"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: arcflowGetVersion
      tags: [ArcFlow]
      x-scope: read
      summary: A published bundle
      responses:
        "200": {$ref: "#/components/responses/Published"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/resolve:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    get:
      operationId: arcflowResolve
      tags: [ArcFlow]
      x-scope: read
      summary: The highest version in a range
      parameters: [{name: range, in: query, required: true, description: "`1.0.0` means `^1.0.0`", schema: {type: string}}]
      responses:
        "200": {$ref: "#/components/responses/Published"}
        default: {$ref: "#/components/responses/Error"}
  /v1/webhooks/{workflow_id}:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: webhook
      security: [{}]
      summary: Start a run with a signed body
      description: For workflows under `[webhooks]` in the gateway's settings. One body makes one run.
      parameters: [{$ref: "#/components/parameters/Signature"}]
      requestBody: {content: {application/json: {schema: {}}}}
      responses:
        "202": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs:
    get:
      operationId: listRuns
      x-scope: read
      summary: List runs, newest first
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: version, in: query, schema: {type: string}}
        - {name: correlation_id, in: query, schema: {type: string}}
        - {name: since, in: query, description: "A time, a date, or how long ago, such as `2h`", schema: {type: string}}
        - {name: until, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [runs, next]
                properties:
                  runs: {type: array, items: {$ref: "#/components/schemas/RunSummary"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: arcflowRun
      tags: [ArcFlow]
      x-scope: trigger
      summary: Run a workflow until it ends or is interrupted
      description: It takes `workflow_ref`, or `workflow` and `agents`. A definition in the request needs `admin`.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}, {$ref: "#/components/parameters/Visitor"}, {$ref: "#/components/parameters/Timeout"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [input]
              properties:
                input: {type: string}
                workflow_ref: {type: object, required: [name, version], properties: {name: {type: string}, version: {type: string}}}
                workflow: {type: object}
                agents: {type: array}
                exec_config: {type: object}
      responses:
        "200": {description: The run, content: {application/json: {schema: {$ref: "#/components/schemas/ArcFlowRun"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getRun
      x-scope: read
      summary: A run's timeline, and its outcome or what it waits for
      parameters: [{$ref: "#/components/parameters/Format"}]
      responses:
        "200":
          description: The run
          content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Run"}, {$ref: "#/components/schemas/ArcFlowRun"}]}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/outcome:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getOutcome
      x-scope: read
      summary: A run's outcome
      parameters: [{$ref: "#/components/parameters/Wait"}, {$ref: "#/components/parameters/Timeout"}]
      responses:
        "200": {$ref: "#/components/responses/Outcome"}
        "202": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/graph:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getGraph
      x-scope: read
      summary: The graph of a run's plan. It never changes
      responses:
        "200": {description: The graph, content: {application/json: {schema: {$ref: "#/components/schemas/Graph"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/steps:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: listSteps
      x-scope: read
      summary: Each step and barrier that a run has reached, without inputs and outputs
      responses:
        "200":
          description: In the order in which they were reached
          content:
            application/json:
              schema:
                type: object
                required: [status, steps, barriers]
                properties:
                  status: {$ref: "#/components/schemas/State"}
                  steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
                  barriers: {type: array, items: {$ref: "#/components/schemas/Barrier"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/steps/{step}:
    parameters:
      - {$ref: "#/components/parameters/RunId"}
      - {name: step, in: path, required: true, description: "A step's id, then its round or item, as in `draft@2`", schema: {type: string}}
    get:
      operationId: getStep
      x-scope: read
      summary: One step, with its input and output
      responses:
        "200":
          description: The step
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: "#/components/schemas/Step"}
                  - type: object
                    required: [input, prompt, output, tool_calls]
                    properties:
                      input: {description: "What the step read, as an object by name. `previous` is its input"}
                      prompt: {type: [string, "null"], description: For an agent}
                      output: {}
                      tool_calls:
                        type: array
                        items:
                          type: object
                          required: [tool, arguments, state, output, error]
                          properties:
                            tool: {type: string}
                            arguments: {}
                            state: {enum: [sent, done, refused, unknown]}
                            output: {}
                            error: {anyOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/trace:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getTrace
      x-scope: read
      summary: A run's times, counts and codes, with no input, output or message
      parameters: [{$ref: "#/components/parameters/Format"}]
      responses:
        "200":
          description: The trace. In ArcFlow's format, it has that program's fields
          content:
            application/json:
              schema:
                type: object
                required: [run_id, trace_id, status, steps]
                properties:
                  run_id: {type: string}
                  trace_id: {type: string}
                  status: {type: string}
                  steps: {type: array, items: {type: object}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/events:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: followRun
      x-scope: read
      summary: A run's timeline as server-sent events, from its start
      description: Each `timeline` event is a `Happening`. The last event is `outcome`, with the envelope.
      parameters: [{$ref: "#/components/parameters/LastEventId"}]
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/stream:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: streamRun
      x-scope: read
      summary: The text of a run's streaming steps as server-sent events, while it is written
      description: |
        The first event is `run`, with `run_id`. Each `reset`, `delta` and `end` event is a `TextEvent`. The last event
        is `outcome`, with the envelope. A stream that ends without it has failed, and its reader connects again.
        Events have no ids: each connection gets each step's text from its start, after a `reset`. Only the run's own
        steps stream, not those of its children.
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/transcript:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getTranscript
      x-scope: read
      summary: A run's calls to models, in the order in which they were made
      description: A page ends before `limit` once its requests and responses come to 4 MiB.
      parameters:
        - {name: step, in: query, description: "A step's id, then its round or item, as in `draft@2`", schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [kept, calls, next]
                properties:
                  kept: {type: boolean, description: "False if the contract has `transcripts: false`"}
                  calls: {type: array, items: {$ref: "#/components/schemas/ModelCall"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/cancel:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    post:
      operationId: cancelRun
      x-scope: admin
      summary: End a run
      requestBody:
        content:
          application/json: {schema: {type: object, additionalProperties: false, properties: {reason: {type: string, maxLength: 1000}}}}
      responses:
        "200":
          description: "`cancelled`, or `open` while its writes are undone, or how it had ended before"
          content:
            application/json:
              schema:
                type: object
                required: [run_id, status]
                properties: {run_id: {type: string}, status: {$ref: "#/components/schemas/State"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/promote:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    post:
      operationId: promote
      x-scope: read
      summary: A contract that repeats the plan or the tool calls of a successful run. Nothing is deployed
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false, properties: {workflow_id: {type: string}}}}}
      responses:
        "200":
          description: The contract, and what was left out of it
          content:
            application/json:
              schema:
                type: object
                required: [contract, notes]
                properties: {contract: {type: object}, notes: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/approve/{approval_key}:
    parameters:
      - {$ref: "#/components/parameters/RunId"}
      - {name: approval_key, in: path, required: true, schema: {type: string}}
    post:
      operationId: arcflowApprove
      tags: [ArcFlow]
      x-scope: approve
      summary: Answer a human gate, and wait until the run ends or is interrupted again
      parameters: [{$ref: "#/components/parameters/Timeout"}]
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [approved], properties: {approved: {type: boolean}, data: {}}}}}
      responses:
        "200":
          description: The run's status
          content:
            application/json:
              schema: {type: object, required: [status, message], properties: {status: {type: string}, message: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/external/{binding_id}:
    parameters:
      - {$ref: "#/components/parameters/RunId"}
      - {name: binding_id, in: path, required: true, schema: {type: string}}
    post:
      operationId: arcflowExternal
      tags: [ArcFlow]
      security: [{}]
      summary: The reply to an external binding
      parameters:
        - {name: X-ArcFlow-Signature, in: header, required: true, description: "The body's HMAC-SHA256, in hex", schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {type: object}}}}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}
  /v1/events:
    get:
      operationId: followOutcomes
      x-scope: read
      summary: Outcomes as server-sent events
      description: Each `outcome` event is the `data` of an event on `os.outcome.*`. One may come twice, under one `outcome_id`.
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
        - {name: source, in: query, schema: {enum: [agent, workflow]}}
        - {name: correlation_id, in: query, schema: {type: string}}
        - {name: since, in: query, description: "A time, a date, or how long ago. By default, now", schema: {type: string}}
        - {$ref: "#/components/parameters/LastEventId"}
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals:
    get:
      operationId: listApprovals
      x-scope: read or approve
      summary: List the open approvals, oldest first
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {$ref: "#/components/parameters/OfRun"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [approvals, next]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Wait"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/approve:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: approve
      x-scope: approve
      summary: Approve
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/reject:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: reject
      x-scope: approve
      summary: Reject
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        default: {$ref: "#/components/responses/Error"}
  /v1/effects:
    get:
      operationId: listEffects
      x-scope: read or approve
      summary: List the writes whose result is unknown, oldest first
      description: A write's `approvers` are those that its tool names, or else those of the gates before it.
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {$ref: "#/components/parameters/OfRun"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [effects, next]
                properties:
                  effects: {type: array, items: {$ref: "#/components/schemas/Wait"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/effects/{id}/done:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: effectDone
      x-scope: approve
      summary: The write was made. `data` is what the tool would have answered
      description: Where the write has a `reply_schema`, `data` must fit it. Absent `data` counts as null.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        "422": {$ref: "#/components/responses/ReplyInvalid"}
        default: {$ref: "#/components/responses/Error"}
  /v1/effects/{id}/not-done:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: effectNotDone
      x-scope: approve
      summary: The write was not made, and may be sent again
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        default: {$ref: "#/components/responses/Error"}
  /v1/callbacks/{id}:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: callback
      security: [{}]
      summary: A job's reply, signed over the id, a dot and the body
      description: |
        The gateway's setting `secrets` must list the callback's `secret_env`, or else the answer is 503.
        A replay does not submit again a job whose step stopped waiting; it asks about it as a write in doubt. The job's
        late reply settles that question, and is answered with 200. If no replay is asking, the answer is 409, and a
        reply of up to 256 KiB is kept for one that asks later.
      parameters: [{$ref: "#/components/parameters/Signature"}]
      requestBody: {required: true, content: {application/json: {schema: {}}}}
      responses:
        "200": {$ref: "#/components/responses/Accepted"}
        "422": {$ref: "#/components/responses/ReplyInvalid"}
        default: {$ref: "#/components/responses/Error"}
  /v1/dead-letters:
    get:
      operationId: listDeadLetters
      x-scope: read
      summary: List the open dead letters, oldest first
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {name: code, in: query, description: The code of the cause, schema: {type: string}}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [dead_letters, next]
                properties:
                  dead_letters: {type: array, items: {$ref: "#/components/schemas/DeadLetter"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/dead-letters/{id}:
    parameters: [{$ref: "#/components/parameters/LetterId"}]
    get:
      operationId: getDeadLetter
      x-scope: read
      summary: A letter, with its run's `input`, or the `headers` and `body` of the message that was refused
      responses:
        "200": {description: The letter, content: {application/json: {schema: {$ref: "#/components/schemas/DeadLetter"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: dropDeadLetter
      x-scope: admin
      summary: Close a letter without running it
      responses:
        "204": {description: It is closed}
        default: {$ref: "#/components/responses/Error"}
  /v1/dead-letters/{id}/replay:
    parameters: [{$ref: "#/components/parameters/LetterId"}]
    post:
      operationId: replayDeadLetter
      x-scope: admin
      summary: Start its run again, from the step that failed. It may be repeated
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {input: {description: A corrected input}, version: {type: string}}
      responses:
        "202":
          description: The new run. An unreadable message is only sent again, and has none
          content:
            application/json:
              schema:
                type: object
                required: [run_id, new]
                properties: {run_id: {type: [string, "null"]}, new: {type: boolean}}
        default: {$ref: "#/components/responses/Error"}
  /v1/fleet:
    get:
      operationId: getFleet
      x-scope: read
      summary: The workers that are there, and what is queued for them
      responses:
        "200": {description: The fleet, content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
    arcflowKey: {type: apiKey, in: header, name: X-ArcFlow-Api-Key}
  parameters:
    WorkflowId: {name: workflow_id, in: path, required: true, schema: {type: string}, example: refund}
    RunId: {name: run_id, in: path, required: true, schema: {type: string, format: uuid}}
    LetterId: {name: id, in: path, required: true, schema: {type: string, format: uuid}}
    WaitId: {name: id, in: path, required: true, schema: {type: string}}
    Workflow: {name: workflow_id, in: query, schema: {type: string}}
    OfRun: {name: run_id, in: query, schema: {type: string, format: uuid}}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 50}}
    After: {name: after, in: query, description: The `next` of the page before, schema: {type: string}}
    Draft: {name: draft, in: query, description: A draft may be incomplete and may be replaced, schema: {type: boolean, default: false}}
    Wait: {name: wait, in: query, description: Wait for the outcome, schema: {type: boolean, default: false}}
    Timeout: {name: timeout, in: query, description: The most seconds to wait. The run goes on, schema: {type: integer, minimum: 0, maximum: 3600, default: 300}}
    Format: {name: format, in: query, description: "By default, `arcflow` for an ArcFlow workflow and `quorate` for any other", schema: {enum: [quorate, arcflow]}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: One key makes one run of a workflow. A contract's own `idempotency_strategy` goes before it
      schema: {type: string, minLength: 1, maxLength: 512}
    Visitor:
      name: Quorate-Visitor
      in: header
      description: Whose memory the run has. A token that sends none is given a new id, in the answer's header of this name
      schema: {type: string, pattern: "^qv_[0-9a-f]{64}$"}
    LastEventId: {name: Last-Event-ID, in: header, description: Go on after this event, schema: {type: string}}
    Signature: {name: Quorate-Signature, in: header, description: "`sha256=` and an HMAC-SHA256 in hex", schema: {type: string}}
  responses:
    Error:
      description: A refusal. 429 and 503 may be sent again, after `Retry-After`
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    MayNotDecide:
      description: "`NOT_AN_APPROVER` if the name is not among `approvers`, or is `excluded`. `FORBIDDEN` if the key does not allow it"
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    ReplyInvalid:
      description: "`REPLY_INVALID`: the reply does not fit its schema. Nothing is stored, and another may be sent"
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    Outcome: {description: "The run has ended, however it did", content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/PublicOutcome"}]}}}}
    Started:
      description: The run exists, and its outcome was not awaited or has not come
      content:
        application/json:
          schema:
            type: object
            required: [run_id, new]
            properties: {run_id: {type: string}, new: {type: boolean, description: This request made it}}
    Accepted: {description: It is stored, content: {application/json: {schema: {type: object, required: [accepted], properties: {accepted: {const: true}}}}}}
    Workflow: {description: The workflow, content: {application/json: {schema: {$ref: "#/components/schemas/Workflow"}}}}
    Decided:
      description: The decision is stored
      content:
        application/json:
          schema:
            type: object
            required: [id, decision, by, at]
            properties: {id: {type: string}, decision: {type: string}, by: {type: string}, at: {type: string}}
    Published:
      description: The version. One that was not published over HTTP has no `definition`
      content:
        application/json:
          schema:
            type: object
            required: [name, version, schema_hash, published_at, definition]
            properties:
              name: {type: string}
              version: {type: string}
              schema_hash: {type: string}
              published_at: {type: [string, "null"]}
              definition: {type: [object, "null"]}
              warnings: {type: array, items: {$ref: "#/components/schemas/Fault"}, description: Of a definition that came with the request}
  schemas:
    Status: {enum: [success, partial, failure, blocked, escalated, timeout, cancelled]}
    State: {enum: [open, lost, success, partial, failure, blocked, escalated, timeout, cancelled]}
    Next: {type: [string, "null"], description: "`after` for the next page, or null at the end"}
    Error:
      type: object
      required: [code, message, recoverable]
      properties:
        code: {type: string, description: "One of the engine's, such as `EXPRESSION_FAILED`, or one that a function chose. Later releases may add more"}
        message: {type: string}
        recoverable: {type: boolean}
        step_id: {type: [string, "null"]}
    Refusal:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Error"}
        faults: {type: array, items: {$ref: "#/components/schemas/Fault"}}
        arcflow_code: {type: string, description: "On the routes of ArcFlow, its name for the error"}
    Fault:
      type: object
      required: [severity, code, line, column, text, message, remedy]
      properties:
        severity: {enum: [error, warning]}
        code: {type: string}
        line: {type: integer}
        column: {type: integer}
        text: {type: string}
        message: {type: string}
        remedy: {type: string}
    Caller:
      type: object
      required: [owner, scopes, has_key]
      properties:
        owner: {type: [string, "null"], description: "With no keys, whoever started the gateway"}
        scopes: {type: array, items: {enum: [trigger, read, approve, admin]}}
        has_key: {type: boolean}
    Workflow:
      type: object
      required: [workflow_id, current, paused, versions, aliases, queues]
      properties:
        workflow_id: {type: string}
        current: {type: [string, "null"]}
        paused: {type: boolean}
        versions:
          type: array
          items:
            type: object
            required: [version, released, withdrawn]
            properties: {version: {type: string}, released: {type: boolean}, withdrawn: {type: boolean}}
        aliases: {type: object, additionalProperties: {type: string}}
        queues: {type: array, items: {type: string}}
    Usage:
      type: object
      required: [input_tokens, output_tokens, model_calls]
      properties:
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        model_calls: {type: integer}
        cost: {type: number, description: "Of the calls to models that have prices, in the unit of those. Absent if none has"}
        calls_with_unknown_tokens: {type: integer, description: "Those among `model_calls` that may have been billed, and whose tokens and cost are not counted. Absent if there are none"}
        cached_input_tokens: {type: integer, description: "Those among `input_tokens` that were read from a provider's cache. Absent if there are none"}
        cache_write_tokens: {type: integer, description: "Those among `input_tokens` that were written to a provider's cache. Absent if there are none"}
        reasoning_tokens: {type: integer, description: "Those among `output_tokens` that were thoughts. Absent if there are none"}
    Outcome:
      type: object
      description: The outcome envelope
      required: [outcome_id, run_id, status, correlation_id, source, result, errors, timing, usage, stubbed]
      properties:
        outcome_id: {type: string}
        run_id: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        correlation_id: {type: string}
        source: {type: object, required: [type, id, version], properties: {type: {enum: [agent, workflow]}, id: {type: string}, version: {type: string}}}
        result: {}
        errors: {type: array, items: {$ref: "#/components/schemas/Error"}}
        timing: {type: object, properties: {started_at: {type: string}, completed_at: {type: string}, duration_ms: {type: integer}}}
        execution_context: {type: [object, "null"]}
        policy: {type: [object, "null"]}
        escalation: {type: [object, "null"]}
        usage: {$ref: "#/components/schemas/Usage"}
        stubbed: {type: boolean}
    PublicOutcome:
      type: object
      description: What a token is told of an outcome
      required: [run_id, status, result, errors]
      additionalProperties: false
      properties:
        run_id: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        result: {}
        errors: {type: array, items: {type: object, required: [code], properties: {code: {type: string}}}}
    RunSummary:
      type: object
      required: [run_id, workflow_id, version, status, correlation_id, started_at, completed_at, replay_of]
      properties:
        run_id: {type: string}
        workflow_id: {type: string}
        version: {type: string}
        status: {$ref: "#/components/schemas/State"}
        correlation_id: {type: string}
        started_at: {type: string}
        completed_at: {type: [string, "null"]}
        replay_of: {type: [string, "null"]}
    Happening:
      type: object
      required: [at, step, event, detail]
      properties:
        at: {type: string}
        step: {type: [string, "null"]}
        event: {type: string, description: "Such as `admitted`, `started`, `called_model`, `called_tool`, `retrying`, `succeeded`, `waiting`, `approved` or `decided`"}
        detail: {type: string}
        output: {description: At the end of an attempt}
        envelope: {description: "At the end of an agent's step, its outcome"}
    TextEvent:
      description: A change to a step's text. `step` is the step's id, then its round or item, as in `draft@2`
      oneOf: [{$ref: "#/components/schemas/TextReset"}, {$ref: "#/components/schemas/TextDelta"}, {$ref: "#/components/schemas/TextEnd"}]
    TextReset:
      type: object
      description: The step's text is empty, and begins anew
      required: [type, step, attempt]
      properties: {type: {enum: [reset]}, step: {type: string}, attempt: {type: integer}}
    TextDelta:
      type: object
      description: The step's text grows by `text`
      required: [type, step, attempt, text]
      properties: {type: {enum: [delta]}, step: {type: string}, attempt: {type: integer}, text: {type: string}}
    TextEnd:
      type: object
      description: The step's text is now its output, as JSON if that is no string. It is empty if the step has no result
      required: [type, step, attempt, status]
      properties: {type: {enum: [end]}, step: {type: string}, attempt: {type: integer}, status: {$ref: "#/components/schemas/Status"}}
    ModelCall:
      type: object
      description: A request to a model, and its reply. A call that is under way, was cancelled or lost its worker has no reply
      required: [run_id, step, call, attempt, model, url, started_at, duration_ms, status, usage, error, messages, text, request, response]
      properties:
        run_id: {type: string}
        step: {type: string, description: "Its id, then its round or item, as in `draft@2`"}
        call: {type: string, description: "`agent`, `guard` or `memory`, then a number, as in `agent-2`"}
        attempt: {type: integer}
        model: {type: string, description: As provider/model}
        url: {type: string}
        started_at: {type: string}
        duration_ms: {type: [integer, "null"], description: Null without a reply}
        status: {type: [integer, "null"], description: "The HTTP status, or null if the provider did not answer"}
        usage: {anyOf: [{$ref: "#/components/schemas/Usage"}, {type: "null"}]}
        error: {anyOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
        messages:
          type: array
          description: "The request's conversation, in one form for all providers. Thoughts are left out, and files are only named"
          items: {$ref: "#/components/schemas/ModelMessage"}
        text: {type: [string, "null"], description: "What the model wrote, or null without a reply"}
        request: {description: "The body as it was sent, in the provider's protocol"}
        response: {description: "The body as it came, or null if none did. One that is not JSON, such as a stream, is text"}
    ModelMessage:
      type: object
      required: [role, text]
      properties:
        role: {type: string, description: "Such as `system`, `user`, `assistant` or `tool`"}
        text: {type: string}
    Run:
      type: object
      required: [run_id, workflow_id, version, status, correlation_id, started_at, initiator, parent, replay_of, input, timeline, waiting_for, outcome]
      properties:
        run_id: {type: string}
        workflow_id: {type: string}
        version: {type: string}
        status: {$ref: "#/components/schemas/State"}
        correlation_id: {type: string}
        started_at: {type: string}
        initiator: {type: [string, "null"]}
        parent: {type: [string, "null"]}
        replay_of: {type: [string, "null"]}
        input: {}
        timeline: {type: array, items: {$ref: "#/components/schemas/Happening"}}
        waiting_for:
          type: array
          items:
            type: object
            required: [step, state, detail, deadline]
            properties:
              step: {type: string}
              state: {enum: [barrier, approval, callback, effect, child, running, timer, paused, queued]}
              detail: {type: string, description: "In words. For an approval, a callback or an effect, its id"}
              deadline: {type: [string, "null"]}
        outcome: {anyOf: [{$ref: "#/components/schemas/Outcome"}, {type: "null"}]}
    Graph:
      type: object
      required: [nodes, edges]
      properties:
        nodes:
          type: array
          items:
            type: object
            required: [id, kind, label, detail, step_id]
            properties:
              id: {type: string}
              kind: {enum: [start, agent, tool, gate, call, route, fork, join, barrier, end]}
              label: {type: string}
              detail: {type: [string, "null"], description: A second line}
              step_id: {type: [string, "null"], description: The `step_id` of the steps or barriers that it stands for}
        edges:
          type: array
          items:
            type: object
            required: [from, to, label, dashed]
            properties: {from: {type: string}, to: {type: string}, label: {type: [string, "null"]}, dashed: {type: boolean}}
    Step:
      type: object
      required: [step, step_id, state, reached_at, ended_at, attempts, usage, model, stubbed, child, inherited_from, exchanges_left_out, policy]
      properties:
        step: {type: string, description: "Its id, then its round or item, as in `draft@2`"}
        step_id: {type: string}
        state:
          description: How it ended, or else what it waits for
          enum: [success, partial, failure, blocked, escalated, timeout, cancelled, approval, callback, effect, child, running, timer, paused, queued]
        reached_at: {type: string}
        ended_at: {type: [string, "null"]}
        attempts:
          type: array
          description: Those that have ended
          items:
            type: object
            required: [attempt, status, ended_at, errors, usage]
            properties:
              attempt: {type: integer}
              status: {$ref: "#/components/schemas/Status"}
              ended_at: {type: string}
              errors: {type: array, items: {$ref: "#/components/schemas/Error"}}
              usage: {$ref: "#/components/schemas/Usage"}
        usage: {$ref: "#/components/schemas/Usage"}
        model: {type: [string, "null"]}
        stubbed: {type: boolean}
        child: {type: [string, "null"], description: The run that it started}
        inherited_from: {type: [string, "null"], description: The run whose result it took}
        exchanges_left_out: {type: integer, description: How many exchanges of its memory the model was not shown}
        policy:
          type: array
          description: What its gates and approvers decided
          items:
            type: object
            required: [gate, decision, by, reason]
            properties: {gate: {type: string}, decision: {type: string}, by: {type: string}, reason: {type: string}}
    Barrier:
      type: object
      required: [step, step_id, state, width, arrived, tally]
      properties:
        step: {type: string}
        step_id: {type: string}
        state: {$ref: "#/components/schemas/State"}
        width: {type: integer}
        arrived: {type: integer, description: "The branches that have ended or, once it has decided, were counted"}
        tally:
          type: [object, "null"]
          description: For a vote
          required: [required, decision, votes]
          properties:
            required: {type: number}
            decision: {description: Null until there is one}
            votes:
              type: array
              items:
                type: object
                required: [voter, vote, weight]
                properties: {voter: {type: string}, vote: {description: Null unless it is counted}, weight: {type: number}}
    Wait:
      type: object
      required: [id, run_id, workflow_id, step_id, correlation_id, reason, input, digest, approvers, excluded, requested_at, deadline, takes_data]
      properties:
        id: {type: string}
        run_id: {type: string}
        workflow_id: {type: string}
        step_id: {type: string}
        correlation_id: {type: string}
        reason: {type: string}
        input: {description: Exactly what is decided on}
        digest: {type: string, description: Of `input`}
        approvers: {type: array, items: {type: string}, description: Empty means anyone}
        excluded: {type: [string, "null"], description: "Who started the run, if they may not decide"}
        takes_data: {type: boolean, description: An answer may have `data`}
        reply_schema: {type: object, description: "For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits"}
        requested_at: {type: string}
        deadline: {type: [string, "null"]}
    Answer:
      type: object
      additionalProperties: false
      properties:
        reason: {type: string, maxLength: 1000}
        digest: {type: string, description: Refuse unless it is about the input of this digest}
        by: {type: string, minLength: 1, maxLength: 256, description: "Who decides, where there are no keys. With a key it can only be the key's owner"}
        data: {description: "For a write that was made, or a step that asks a question"}
    DeadLetter:
      type: object
      required: [id, kind, workflow_id, version, status, errors, correlation_id, created_at, subject]
      properties:
        id: {type: string, description: "For a run, the run's id"}
        kind: {enum: [failed, refused, compensation, trigger, unreadable], description: The last two have no run}
        workflow_id: {type: string}
        version: {type: [string, "null"]}
        status: {type: [string, "null"]}
        errors: {type: array, items: {$ref: "#/components/schemas/Error"}, description: The first is the cause}
        correlation_id: {type: string}
        created_at: {type: string}
        subject: {type: [string, "null"]}
        input: {}
        headers: {type: object}
        body: {type: string}
    Fleet:
      type: object
      required: [workers, queues, dead_letters]
      properties:
        workers:
          type: array
          items:
            type: object
            required: [id, host, version, started_at, concurrency, busy, queues]
            properties:
              id: {type: string}
              host: {type: string}
              version: {type: string}
              started_at: {type: string}
              concurrency: {type: integer}
              busy: {type: integer}
              queues: {type: array, items: {type: string}, description: Empty means all}
        queues:
          type: array
          items:
            type: object
            required: [name, depth, oldest_ms]
            properties:
              name: {type: string}
              depth: {type: integer, description: Steps that are waiting or running}
              oldest_ms: {type: integer, description: "The age of the oldest of them, or 0"}
        dead_letters: {type: integer}
    ArcFlowRun:
      type: object
      required: [run_id, trace_id, status, created_at]
      properties:
        run_id: {type: string}
        trace_id: {type: string}
        status: {enum: [Pending, Running, Completed, Failed, Retrying, Cancelled, Interrupted]}
        result: {type: [object, "null"]}
        error: {type: [object, "null"]}
        interrupt: {type: [object, "null"]}
        warnings: {type: array, items: {$ref: "#/components/schemas/Fault"}, description: Of a definition that came with the request}
        created_at: {type: string}
        completed_at: {type: [string, "null"]}
