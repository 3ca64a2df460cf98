openapi: 3.1.0
info:
  title: Quorate
  version: "1"
  description: |
    The HTTP API of a Quorate gateway. Each operation names the scope that its key needs in `x-scope`; `admin` includes
    the others. A gateway with the setting `keyless` takes no key until the first is made, and till then answers only
    on loopback.
    Objects may gain fields in later releases. Times are RFC 3339, in UTC.
security: [{key: []}, {arcflowKey: []}, {session: []}, {}]
paths:
  /v1/me:
    get:
      operationId: me
      summary: Whose key this is, and what it allows
      responses:
        "200": {description: The caller, content: {application/json: {schema: {$ref: "#/components/schemas/Caller"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/sign-in/methods:
    get:
      operationId: listSignInMethods
      security: [{}]
      summary: How people can sign in, besides with a key
      responses:
        "200":
          description: The methods
          content:
            application/json:
              schema:
                type: object
                required: [openid]
                properties: {openid: {type: boolean, description: "The gateway's settings have `[openid]`"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/sign-in:
    get:
      operationId: beginSignIn
      security: [{}]
      summary: Send a browser to the OpenID provider
      description: |
        Without `[openid]` in the gateway's settings, the answer is 404. Here and at the callback, a request that fails
        and whose `Accept` has `text/html` is sent to `/?sign_in_failed=CODE` instead.
      responses:
        "303": {description: "To the provider. A cookie ties its answer to this browser, for ten minutes"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sign-in/callback:
    get:
      operationId: finishSignIn
      security: [{}]
      summary: Where the OpenID provider sends the browser back to
      parameters:
        - {name: code, in: query, schema: {type: string}}
        - {name: state, in: query, schema: {type: string}}
      responses:
        "303": {description: "To the console, with the cookie `quorate_session`, which lasts twelve hours"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sign-out:
    post:
      operationId: signOut
      summary: End the caller's session. A key stays valid
      responses:
        "204": {description: It has ended}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows:
    get:
      operationId: listWorkflows
      x-scope: read
      summary: List what is deployed
      responses:
        "200": {$ref: "#/components/responses/Workflows"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: deploy
      x-scope: admin
      summary: Deploy a contract
      description: Its sub-workflows must be deployed already. A contract with errors is `INVALID_DEFINITION`, with `faults`.
      parameters:
        - {$ref: "#/components/parameters/Draft"}
        - {name: alias, in: query, description: A name to point at this version, schema: {type: string}}
        - {name: canary, in: query, description: "Give it only this share, in per cent, of the runs that ask for no version", schema: {type: integer, minimum: 1, maximum: 99}}
        - {name: withdraw_on, in: query, description: "With `canary`: its limits, such as `failures,score,cost=0.05,time=30s`", schema: {type: string}}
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
                  canary_percent: {type: [integer, "null"]}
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
        With `wait`, a question to the run's caller ends the wait. The answer is then 202 with that `question`, at once
        and for as long as it is open. Answer it, and repeat the request exactly, with its `Idempotency-Key`.
        In a conversation whose turn waits for its caller, the input's `message` is the answer. It starts no run, and
        the response is about the run that asked.
      parameters:
        - {$ref: "#/components/parameters/Wait"}
        - {$ref: "#/components/parameters/Timeout"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/Visitor"}
        - {name: stream, in: query, description: "Stream the run's text, and then its outcome. It takes neither `wait` nor `timeout`", schema: {type: boolean, default: false}}
        - {$ref: "#/components/parameters/Version"}
        - {name: correlation_id, in: query, schema: {type: string, minLength: 1, maxLength: 512}}
        - {$ref: "#/components/parameters/Label"}
        - {name: priority, in: query, description: "By default, the contract's. A token gives none", schema: {enum: [normal, urgent]}}
        - {$ref: "#/components/parameters/LastEventId"}
        - {name: traceparent, in: header, description: The run joins this trace, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {}}}}
      responses:
        "200":
          description: "With `wait`, the run has ended, however it did. With `stream`, events"
          content:
            application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/PublicOutcome"}]}}
            text/event-stream: {}
        "202": {$ref: "#/components/responses/Started"}
        "204": {$ref: "#/components/responses/NoMoreEvents"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/graph:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    get:
      operationId: getWorkflowGraph
      x-scope: read
      summary: A version's graph, and what it takes to start it
      parameters: [{$ref: "#/components/parameters/Version"}]
      responses:
        "200":
          description: The version
          content:
            application/json:
              schema:
                type: object
                required: [version, purpose, input_schema, is_conversation, graph]
                properties:
                  version: {type: string}
                  purpose: {type: [string, "null"]}
                  input_schema: {type: [object, "null"], description: A JSON Schema}
                  is_conversation: {type: boolean}
                  graph: {$ref: "#/components/schemas/Graph"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/conversations/{conversation_id}:
    parameters:
      - {$ref: "#/components/parameters/WorkflowId"}
      - {name: conversation_id, in: path, required: true, schema: {type: string, minLength: 1, maxLength: 512}}
    get:
      operationId: getConversation
      x-scope: trigger or read
      summary: A conversation's turns, with those that are open
      description: |
        Each visitor has conversations of their own, and so have a workflow's drafts. A tenant's keys share those that have no
        visitor. An id that has not been used has no turns.
        Calls to tools are shown only to a caller with the scope `read`.
      parameters: [{$ref: "#/components/parameters/Version"}, {$ref: "#/components/parameters/Visitor"}, {$ref: "#/components/parameters/Label"}]
      responses:
        "200": {$ref: "#/components/responses/Conversation"}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/ag-ui:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    post:
      operationId: runAgUi
      x-scope: trigger
      summary: Start or resume a run over AG-UI
      description: |
        The body is the protocol's `RunAgentInput`, and the events are its own. They end with one `RUN_FINISHED` or
        `RUN_ERROR`. A question to the caller, or an approval that the caller may decide, ends them as an interrupt.
      parameters: [{$ref: "#/components/parameters/Version"}, {$ref: "#/components/parameters/Visitor"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [threadId, runId]
              properties:
                threadId: {type: string, description: "For a conversation, its id"}
                runId: {type: string, description: "With `threadId`, it is the idempotency key"}
                messages: {type: array, items: {type: object}, description: "The last is the input's `message`, if it is the user's"}
                forwardedProps: {description: Its `input` holds the input's other fields}
                resume:
                  type: [array, "null"]
                  maxItems: 1
                  items:
                    type: object
                    required: [interruptId, status]
                    properties:
                      interruptId: {type: string}
                      status: {enum: [resolved, cancelled]}
                      payload: {description: "A question's answer or, for an approval, `{approved, reason, data}`"}
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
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
      description: |
        For workflows under `[webhooks]` in the gateway's settings. With `Quorate-Signature`, one body makes one run.
        With the three headers of Standard Webhooks in its place, one `webhook-id` does.
      parameters:
        - {$ref: "#/components/parameters/Signature"}
        - {name: webhook-id, in: header, description: The same in each delivery of a message, schema: {type: string}}
        - {name: webhook-timestamp, in: header, description: "Seconds since 1970, within five minutes of the gateway's time", schema: {type: string}}
        - {name: webhook-signature, in: header, description: "`v1,` and an HMAC-SHA256 in Base64. Several are parted by spaces", schema: {type: string}}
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
        - {$ref: "#/components/parameters/Label"}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: version, in: query, schema: {type: string}}
        - {name: correlation_id, in: query, schema: {type: string}}
        - {name: since, in: query, description: "A time, a date, or how long ago, such as `2h`", schema: {type: string}}
        - {name: until, in: query, schema: {type: string}}
        - {name: awaits_review, in: query, description: "Only those that were sampled for review, and have none", schema: {type: boolean, default: false}}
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
        "201": {description: The run, content: {application/json: {schema: {$ref: "#/components/schemas/ArcFlowRun"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getRun
      x-scope: read
      summary: A run's timeline, and its outcome or what it waits for
      parameters:
        - {$ref: "#/components/parameters/Format"}
        - {name: timeline, in: query, description: "Give only so many entries of the timeline, by default its last, and of `waiting_for`", schema: {type: integer, minimum: 0}}
        - {name: timeline_offset, in: query, description: How many of the timeline's first entries to pass over, schema: {type: integer, minimum: 0}}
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
      description: A question to the run's caller does not end this wait.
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
      description: The parameters choose among `steps`. `groups`, `usage` and `barriers` are always of the whole run.
      parameters:
        - {name: step_id, in: query, description: Only this step's rounds and items, schema: {type: string}}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/StepState"}}
        - {name: search, in: query, description: "A part of a step's name, such as `look@77`", schema: {type: string}}
        - {name: offset, in: query, description: How many of the matching steps to pass over, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, description: "By default, all", schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: In the order in which they were reached
          content:
            application/json:
              schema:
                type: object
                required: [status, steps, total, groups, usage, barriers]
                properties:
                  status: {$ref: "#/components/schemas/State"}
                  steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
                  total: {type: integer, description: How many steps match}
                  groups:
                    type: array
                    description: One for each `step_id` and state, in the order in which they were first reached
                    items:
                      type: object
                      required: [step_id, state, count, step, inherited_from]
                      properties:
                        step_id: {type: string}
                        state: {$ref: "#/components/schemas/StepState"}
                        count: {type: integer, description: Of its rounds and items}
                        step: {type: string, description: The last of them}
                        inherited_from: {type: [string, "null"], description: The run whose result that one took}
                  usage: {$ref: "#/components/schemas/Usage", description: Of all attempts that have ended}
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
                    required: [previous, next, input, prompt, output, tool_calls]
                    properties:
                      previous: {type: [string, "null"], description: "The round or item before it, of the same `step_id`"}
                      next: {type: [string, "null"], description: The one after it}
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
      description: |
        Each `timeline` event is a `Happening`, and its id is its place. The last event is `outcome`, with the envelope
        and the id `end`.
      parameters: [{$ref: "#/components/parameters/LastEventId"}]
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
        "204": {$ref: "#/components/responses/NoMoreEvents"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/stream:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: streamRun
      x-scope: trigger or read
      summary: The text of a run's streaming steps as server-sent events, while it is written
      description: |
        The first event is `run`, with `run_id`. Each `reset`, `delta` and `end` event is a `TextEvent`, and each
        `question`, `answer` and `tool_call` event is an `Item`. The last event is `outcome`, with the envelope and the
        id `end`. A stream that ends without it has failed, and its reader connects again.
        No other event has an id: each connection gets all items again, and each step's text from its start, after a
        `reset`. Only the run's own steps stream, not those of its children.
        Without the scope `read`, a key may follow only the runs that its owner started, and a token only those of its
        visitor. Neither gets `tool_call`, which is only for the turns of a conversation, or the text of a step that is
        not `public`.
      parameters: [{$ref: "#/components/parameters/LastEventId"}, {$ref: "#/components/parameters/Visitor"}]
      responses:
        "200": {description: Events, content: {text/event-stream: {}}}
        "204": {$ref: "#/components/responses/NoMoreEvents"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/conversation:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getConversationOfRun
      x-scope: read
      summary: The whole conversation that a run is a turn of, whoever its visitor is
      responses:
        "200": {$ref: "#/components/responses/Conversation"}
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
  /v1/runs/{run_id}/case:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: runAsCase
      x-scope: read
      summary: An ended run as a case that expects its status and result
      responses:
        "200":
          description: The case, with stubs for the run's writes and approvals
          content:
            application/json:
              schema:
                type: object
                required: [name, input, stubs, expect]
                properties: {name: {type: string}, input: {}, stubs: {type: object}, expect: {type: object}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/scores:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getRunScores
      x-scope: read
      summary: A run's scores, its review and its latest feedback
      responses:
        "200": {description: What there is so far, content: {application/json: {schema: {$ref: "#/components/schemas/RunScores"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/families:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    get:
      operationId: getFamilies
      x-scope: read
      summary: The figures of each family that the run's contract names in `requires_observability_families`
      responses:
        "200": {description: By family. One is null until there is something to tell, content: {application/json: {schema: {type: object, additionalProperties: {type: [object, "null"]}}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/feedback:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    post:
      operationId: giveFeedback
      x-scope: trigger or read
      summary: Say whether an ended run's result was good. It replaces the caller's earlier feedback
      description: Without the scope `read`, it must be the caller's own run.
      parameters: [{$ref: "#/components/parameters/Visitor"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Opinion"}}}}
      responses:
        "204": {description: It is stored}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{run_id}/review:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    post:
      operationId: review
      x-scope: approve
      summary: Give an ended run its review, which scorers are compared with. It replaces any earlier one
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Opinion"}}}}
      responses:
        "204": {description: It is stored}
        default: {$ref: "#/components/responses/Error"}
  /v1/workflows/{workflow_id}/scores:
    parameters: [{$ref: "#/components/parameters/WorkflowId"}]
    get:
      operationId: getScores
      x-scope: read
      summary: The sums of a workflow's scores, feedback and reviews
      parameters:
        - {$ref: "#/components/parameters/Label"}
        - {name: since, in: query, description: "A time, a date, or how long ago, such as `7d`", schema: {type: string}}
        - {name: until, in: query, schema: {type: string}}
      responses:
        "200":
          description: For each version, the highest first
          content:
            application/json:
              schema:
                type: object
                required: [versions]
                properties:
                  versions: {type: array, items: {$ref: "#/components/schemas/VersionScores"}}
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
          description: The contract, and what its author should know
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
        - {$ref: "#/components/parameters/Label"}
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
        - {$ref: "#/components/parameters/Label"}
        - {$ref: "#/components/parameters/OfRun"}
        - {$ref: "#/components/parameters/Search"}
        - {$ref: "#/components/parameters/Mine"}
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
  /v1/approvals/{id}:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    get:
      operationId: getApproval
      x-scope: read or approve
      summary: An approval, with its `decision` once it has one
      responses:
        "200": {$ref: "#/components/responses/Wait"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/approve:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: approve
      x-scope: approve
      summary: Approve, perhaps with a correction
      description: |
        Where the approval's `form` has `editable` fields, `data` holds those that are to change. The corrected value
        passes the gates again. Where a gate needs several people, each is asked under a new id.
        For a hold, this has the step tried again or, with `data`, takes that as its output.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        "422": {$ref: "#/components/responses/ReplyInvalid"}
        default: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}/reject:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: reject
      x-scope: approve
      summary: Reject. For a hold, give its step up
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        default: {$ref: "#/components/responses/Error"}
  /v1/questions:
    get:
      operationId: listQuestions
      x-scope: read or approve
      summary: List the open questions, oldest first
      description: A question's text is its `reason`.
      parameters:
        - {$ref: "#/components/parameters/Workflow"}
        - {$ref: "#/components/parameters/Label"}
        - {$ref: "#/components/parameters/OfRun"}
        - {$ref: "#/components/parameters/Search"}
        - {$ref: "#/components/parameters/Mine"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [questions, next]
                properties:
                  questions: {type: array, items: {$ref: "#/components/schemas/Wait"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/questions/{id}:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    get:
      operationId: getQuestion
      x-scope: read or approve
      summary: A question, with its `decision` once it has one
      responses:
        "200": {$ref: "#/components/responses/Wait"}
        default: {$ref: "#/components/responses/Error"}
  /v1/questions/{id}/answer:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: answer
      x-scope: trigger or approve
      summary: Answer, with the value in `data`
      description: |
        A question to reviewers needs the scope `approve`. One to the run's caller takes an answer only from whoever
        started the run: the owner of that key or, if the run has a visitor, that visitor.
      parameters: [{$ref: "#/components/parameters/Visitor"}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {$ref: "#/components/responses/Decided"}
        "403": {$ref: "#/components/responses/MayNotDecide"}
        "422": {$ref: "#/components/responses/ReplyInvalid"}
        default: {$ref: "#/components/responses/Error"}
  /v1/questions/{id}/decline:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    post:
      operationId: decline
      x-scope: trigger or approve
      summary: Decline, on the terms of `answer`
      description: An agent that asked is told so, and a conversation that was handed to a person goes back to its agent.
      parameters: [{$ref: "#/components/parameters/Visitor"}]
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
        - {$ref: "#/components/parameters/Label"}
        - {$ref: "#/components/parameters/OfRun"}
        - {$ref: "#/components/parameters/Search"}
        - {$ref: "#/components/parameters/Mine"}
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
  /v1/effects/{id}:
    parameters: [{$ref: "#/components/parameters/WaitId"}]
    get:
      operationId: getEffect
      x-scope: read or approve
      summary: A write in doubt, with its `decision` once it has one
      responses:
        "200": {$ref: "#/components/responses/Wait"}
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
        - {$ref: "#/components/parameters/Label"}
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
  /v1/dead-letter-causes:
    get:
      operationId: listDeadLetterCauses
      x-scope: read
      summary: Count the open dead letters by workflow and code, the commonest first
      responses:
        "200":
          description: All causes
          content:
            application/json:
              schema:
                type: object
                required: [causes]
                properties:
                  causes:
                    type: array
                    items:
                      type: object
                      required: [workflow_id, code, count]
                      properties: {workflow_id: {type: string}, code: {type: string}, count: {type: integer}}
        default: {$ref: "#/components/responses/Error"}
  /v1/dead-letter-actions:
    post:
      operationId: actOnDeadLetters
      x-scope: admin
      summary: Replay or close several letters
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [action, ids]
              properties:
                action: {enum: [replay, close]}
                ids: {type: array, maxItems: 500, items: {type: string}}
                input: {description: "A corrected input, for the replay of one letter"}
                version: {type: [string, "null"], description: "For a replay. By default, the current one"}
                dry_run: {type: boolean, default: false, description: Make every check and change nothing}
      responses:
        "200":
          description: A result for each id, in their order. One letter's refusal does not stop the others
          content:
            application/json:
              schema:
                type: object
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      type: object
                      required: [id, was_open, run_id, new, error]
                      properties:
                        id: {type: string}
                        was_open: {type: boolean, description: "One that was replayed before is not, and gives that run"}
                        new: {type: boolean, description: This request made the run}
                        run_id: {type: [string, "null"], description: The run that a replay started}
                        error: {anyOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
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
  /v1/usage:
    get:
      operationId: getUsage
      x-scope: read
      summary: Tokens, calls and cost
      parameters:
        - {name: by, in: query, description: "Any of `workflow`, `root`, `version`, `model`, `step`, `day`, `tenant` and `label:NAME`, with commas between", schema: {type: string, default: workflow}, example: "tenant,day"}
        - {$ref: "#/components/parameters/Workflow"}
        - {$ref: "#/components/parameters/Label"}
        - {name: since, in: query, description: "A time, a date, or how long ago, such as `7d`", schema: {type: string}}
        - {name: until, in: query, schema: {type: string}}
        - {name: format, in: query, schema: {enum: [json, csv], default: json}}
      responses:
        "200":
          description: A row for each combination of values. Besides its sums, it has a field for each name in `by`
          content:
            application/json:
              schema:
                type: object
                required: [by, rows, total]
                properties:
                  by: {type: array, items: {type: string}}
                  rows: {type: array, items: {$ref: "#/components/schemas/UsageSums"}}
                  total: {$ref: "#/components/schemas/UsageSums"}
            text/csv: {}
        default: {$ref: "#/components/responses/Error"}
  /v1/fleet:
    get:
      operationId: getFleet
      x-scope: read
      summary: The workers that are there, and what is queued for them
      responses:
        "200": {description: The fleet, content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/slack:
    post:
      operationId: slackInteraction
      security: [{}]
      summary: A button that was pressed in Slack, or a dialog that was sent
      description: This is the Slack app's request URL. Without `[slack]` in the gateway's settings, the answer is 404.
      parameters:
        - {name: X-Slack-Request-Timestamp, in: header, required: true, description: "Seconds since 1970, within five minutes of the gateway's time", schema: {type: string}}
        - {name: X-Slack-Signature, in: header, required: true, description: "`v0=` and an HMAC-SHA256 in hex", schema: {type: string}}
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema: {type: object, required: [payload], properties: {payload: {type: string, description: The interaction as JSON}}}
      responses:
        "200": {description: "It is dealt with. There is a body only for a dialog whose value is refused, and it has the errors that Slack is to show"}
        default: {$ref: "#/components/responses/Error"}
  /mcp:
    post:
      operationId: mcp
      x-scope: trigger
      summary: Workflows as tools, over MCP's streamable HTTP
      description: |
        The tools are the workflows in the setting `mcp_workflows`, and `quorate_continue`, which waits on for a run and
        answers its question. There are no sessions. `Accept` must name both `application/json` and `text/event-stream`.
        A token must send `Quorate-Visitor`.
      parameters: [{$ref: "#/components/parameters/Visitor"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/JsonRpc"}}}}
      responses:
        "200": {description: The response, content: {application/json: {schema: {$ref: "#/components/schemas/JsonRpc"}}}}
        "202": {description: It was a notification}
        default:
          description: A refusal, by the gateway or as MCP words it
          content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Refusal"}, {$ref: "#/components/schemas/JsonRpc"}]}}}
  /v1/runs/{run_id}/rerun:
    parameters: [{$ref: "#/components/parameters/RunId"}]
    post:
      operationId: rerun
      x-scope: admin
      summary: Redo a step of an ended run, and what follows it, in a new run
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [from]
              properties:
                from: {type: string, description: The step}
                input: {description: A corrected input}
                version: {type: string, description: "By default, the current one"}
                dry_run: {type: boolean, default: false, description: Make every check and start nothing}
      responses:
        "202": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}
  /v1/fleet/pause:
    post:
      operationId: pauseAll
      x-scope: admin
      summary: Hold every workflow's steps
      responses:
        "200": {$ref: "#/components/responses/Workflows"}
        default: {$ref: "#/components/responses/Error"}
  /v1/fleet/resume:
    post:
      operationId: resumeAll
      x-scope: admin
      summary: Let every workflow go on
      responses:
        "200": {$ref: "#/components/responses/Workflows"}
        default: {$ref: "#/components/responses/Error"}
  /v1/keys:
    get:
      operationId: listKeys
      x-scope: admin
      summary: List the keys, without their secrets
      responses:
        "200": {description: The keys, content: {application/json: {schema: {type: object, required: [keys], properties: {keys: {type: array, items: {$ref: "#/components/schemas/Key"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: createKey
      x-scope: admin
      summary: Make a key. Only this answer has its secret, in `key`
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [owner]
              properties:
                owner: {type: string, minLength: 1, maxLength: 256}
                scopes: {type: array, items: {enum: [trigger, read, approve, admin]}}
                groups: {type: array, maxItems: 100, items: {type: string}}
                workflows: {type: array, maxItems: 100, items: {type: string}, description: "With any, it is a token for web pages"}
                origins: {type: array, maxItems: 100, items: {type: string}, description: The sites that may use a token}
                tenant: {type: [string, "null"]}
                requests_per_minute: {type: [integer, "null"], minimum: 1}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Error"}
  /v1/keys/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    delete:
      operationId: revokeKey
      x-scope: admin
      summary: Make a key useless
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Error"}
  /v1/caps:
    get:
      operationId: listCaps
      x-scope: read
      summary: The caps on cost, and what has been spent under each
      responses:
        "200": {$ref: "#/components/responses/Caps"}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: setCap
      x-scope: admin
      summary: Set a cap
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [of, name, per, cap]
              properties:
                of: {enum: [tenant, workflow]}
                name: {type: string, description: "`*` stands for each that has no cap of its own"}
                per: {enum: [day, month]}
                cap: {type: number, exclusiveMinimum: 0}
                action: {enum: [hold, refuse], default: hold}
      responses:
        "200": {$ref: "#/components/responses/Caps"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: unsetCap
      x-scope: admin
      summary: Remove a cap
      parameters:
        - {name: of, in: query, required: true, schema: {enum: [tenant, workflow]}}
        - {name: name, in: query, required: true, schema: {type: string}}
        - {name: per, in: query, required: true, schema: {enum: [day, month]}}
      responses:
        "200": {$ref: "#/components/responses/Caps"}
        default: {$ref: "#/components/responses/Error"}
  /v1/settings:
    get:
      operationId: listSettings
      x-scope: read
      summary: The settings that the fleet stores
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        default: {$ref: "#/components/responses/Error"}
  /v1/settings/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    put:
      operationId: setSetting
      x-scope: admin
      summary: Change a setting
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [value]
              properties:
                value: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: unsetSetting
      x-scope: admin
      summary: Give a setting its default again
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        default: {$ref: "#/components/responses/Error"}
  /v1/erasures:
    post:
      operationId: erase
      x-scope: admin
      summary: List or erase the runs that have some labels, or some ids
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                labels: {$ref: "#/components/schemas/Labels"}
                run_ids: {type: array, maxItems: 1000, items: {type: string, format: uuid}}
                confirm: {type: boolean, default: false, description: "Without it, nothing is changed"}
                timeout: {type: integer, minimum: 0, maximum: 3600, default: 300, description: The most seconds to wait for a ledger}
      responses:
        "200": {$ref: "#/components/responses/Erasure"}
        "202": {$ref: "#/components/responses/Erasure"}
        default: {$ref: "#/components/responses/Error"}
  /v1/memory/forget:
    post:
      operationId: forget
      x-scope: admin
      summary: Erase all that agents remember under a namespace
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [namespace]
              properties:
                namespace: {}
      responses:
        "200": {description: It is gone, content: {application/json: {schema: {type: object, required: [forgotten], properties: {forgotten: {type: integer}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/actions:
    get:
      operationId: listActions
      x-scope: admin
      summary: Who has done what to the fleet, newest first
      parameters:
        - {name: by, in: query, schema: {type: string}}
        - {name: action, in: query, schema: {$ref: "#/components/schemas/ActionKind"}}
        - {name: target, in: query, schema: {type: string}}
        - {name: since, in: query, description: "A time, a date, or how long ago", schema: {type: string}}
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
                required: [actions, next]
                properties:
                  next: {$ref: "#/components/schemas/Next"}
                  actions:
                    type: array
                    items:
                      type: object
                      required: [at, by, key_id, action, target, details]
                      properties:
                        at: {type: string}
                        by: {type: [string, "null"]}
                        key_id: {type: [string, "null"], description: "Without one, the name is only what the caller claimed"}
                        action: {$ref: "#/components/schemas/ActionKind"}
                        target: {type: string}
                        details: {type: object}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
    arcflowKey: {type: apiKey, in: header, name: X-ArcFlow-Api-Key}
    session: {type: apiKey, in: cookie, name: quorate_session, description: Of someone who has signed in by OpenID Connect}
  parameters:
    WorkflowId: {name: workflow_id, in: path, required: true, schema: {type: string}, example: refund}
    RunId: {name: run_id, in: path, required: true, schema: {type: string, format: uuid}}
    LetterId: {name: id, in: path, required: true, schema: {type: string, format: uuid}}
    WaitId: {name: id, in: path, required: true, schema: {type: string}}
    Workflow: {name: workflow_id, in: query, schema: {type: string}}
    Label:
      name: label
      in: query
      description: "`NAME=VALUE`, once for each label. A key that is bound to a tenant always has that one, and a token gives none"
      schema: {type: array, maxItems: 16, items: {type: string, pattern: "^[A-Za-z0-9_-]+=.+$"}}
    OfRun: {name: run_id, in: query, schema: {type: string, format: uuid}}
    Version: {name: version, in: query, description: "A version, a range or an alias. By default, the current version", schema: {type: string}}
    Search:
      name: search
      in: query
      description: |
        Words that must all be found, in any letter case: within the workflow's or the step's id, the reason, the approvers
        or the input's texts and numbers, or as the whole run id or correlation id
      schema: {type: string}
    Mine: {name: mine, in: query, description: Only those that the caller may decide, schema: {type: boolean, default: false}}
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
      description: Whose memory, conversations and questions these are. A token that starts a run without one is given a new id, in the answer's header of this name
      schema: {type: string, pattern: "^qv_[0-9a-f]{64}$"}
    LastEventId: {name: Last-Event-ID, in: header, description: "Go on after this event. An id beyond the end counts as the latest", schema: {type: string}}
    Signature: {name: Quorate-Signature, in: header, description: "`sha256=` and an HMAC-SHA256 in hex", schema: {type: string}}
  responses:
    Error:
      description: A refusal. 429 and 503 may be sent again, after `Retry-After`
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    MayNotDecide:
      description: |
        `NOT_AN_APPROVER` if neither the name nor a group is among `approvers`, the name is `excluded` or in `approved_by`,
        or the question is to another caller. `FORBIDDEN` if the key does not allow it
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    ReplyInvalid:
      description: "`REPLY_INVALID`: the value is missing, does not fit its schema, or changes what is not editable. Nothing is stored, and another may be sent"
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    Outcome: {description: "The run has ended, however it did", content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/PublicOutcome"}]}}}}
    Started:
      description: The run exists, and its outcome was not awaited or has not come
      content:
        application/json:
          schema:
            type: object
            required: [run_id, new]
            properties:
              run_id: {type: string}
              new: {type: boolean, description: This request made it}
              question: {$ref: "#/components/schemas/QuestionItem", description: "For a trigger with `wait`, what the run asks its caller"}
    NoMoreEvents: {description: "`Last-Event-ID` is `end`, so the reader has had the outcome. An `EventSource` then stops connecting"}
    Wait: {description: What is or was asked, content: {application/json: {schema: {$ref: "#/components/schemas/Wait"}}}}
    Conversation: {description: The conversation, content: {application/json: {schema: {$ref: "#/components/schemas/Conversation"}}}}
    Accepted: {description: It is stored, content: {application/json: {schema: {type: object, required: [accepted], properties: {accepted: {const: true}}}}}}
    Workflow: {description: The workflow, content: {application/json: {schema: {$ref: "#/components/schemas/Workflow"}}}}
    Workflows: {description: All workflows, content: {application/json: {schema: {type: object, required: [workflows], properties: {workflows: {type: array, items: {$ref: "#/components/schemas/Workflow"}}}}}}}
    Key: {description: The key, content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}}
    Settings: {description: All the fleet's settings, content: {application/json: {schema: {type: object, required: [settings], properties: {settings: {type: object, additionalProperties: {type: string}}}}}}}
    Caps:
      description: "Each cap, and each spender that a cap on `*` applies to"
      content:
        application/json:
          schema:
            type: object
            required: [caps]
            properties:
              caps:
                type: array
                items:
                  type: object
                  required: [of, name, per, cap, spent, action, reached]
                  properties:
                    of: {enum: [tenant, workflow]}
                    name: {type: string}
                    per: {enum: [day, month]}
                    cap: {type: number}
                    spent: {type: number}
                    action: {enum: [hold, refuse]}
                    reached: {type: boolean}
    Erasure:
      description: What was found. A run that is still `open` after an erasure is undoing its writes, and has not been erased
      content:
        application/json:
          schema:
            type: object
            required: [state, runs, dead_letters, doubtful_dead_letters]
            properties:
              state: {enum: [listed, erased, erasing], description: "With `erasing`, a ledger has yet to finish, and does so by itself"}
              runs:
                type: array
                items:
                  type: object
                  required: [run_id, status, started_at]
                  properties:
                    run_id: {type: string}
                    status: {anyOf: [{$ref: "#/components/schemas/State"}, {const: expired}]}
                    started_at: {type: string}
              dead_letters: {type: array, items: {type: string}}
              doubtful_dead_letters: {type: array, items: {type: string}, description: "Refused triggers that hold the labels' values, but whose labels cannot be worked out. They are not erased"}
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
    StepState:
      description: How a step ended, or else what it waits for
      enum: [success, partial, failure, blocked, escalated, timeout, cancelled, approval, question, turn, batch, callback, effect, child, running, timer, paused, queued]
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
    ActionKind:
      enum: [deploy, set-alias, pause, resume, rollback, cancel, rerun, replay, drop-letter, erase, forget, create-key, revoke-key, set-cap, unset-cap, set-setting, unset-setting, add-knowledge, remove-knowledge]
    Key:
      type: object
      required: [id, owner, scopes, workflows, origins, requests_per_minute, revoked, created_at]
      properties:
        id: {type: string}
        key: {type: string, description: "The secret, when the key is made"}
        owner: {type: string}
        scopes: {type: array, items: {type: string}}
        groups: {type: array, items: {type: string}}
        workflows: {type: array, items: {type: string}}
        origins: {type: array, items: {type: string}}
        tenant: {type: string}
        requests_per_minute: {type: [integer, "null"]}
        revoked: {type: boolean}
        created_at: {type: string}
    Caller:
      type: object
      required: [owner, scopes, has_key, groups, is_signed_in]
      properties:
        owner: {type: [string, "null"], description: "With no keys, whoever started the gateway"}
        scopes: {type: array, items: {enum: [trigger, read, approve, admin]}}
        has_key: {type: boolean}
        tenant: {type: [string, "null"], description: The one that the key is bound to}
        groups: {type: array, items: {type: string}, description: The caller counts as each of these among approvers}
        is_signed_in: {type: boolean, description: The caller has a session in place of a key}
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
            properties: {version: {type: string}, released: {type: boolean}, withdrawn: {type: boolean}, canary_percent: {type: [integer, "null"]}}
        legacy_id: {type: [string, "null"]}
        aliases: {type: object, additionalProperties: {type: string}}
        queues: {type: array, items: {type: string}}
        canary:
          description: Only where one workflow is asked for. It stays after its withdrawal, until the current version changes
          type: [object, "null"]
          required: [version, percent, since, withdraw_on, withdrawn_because, canary, current]
          properties:
            version: {type: string}
            percent: {type: integer}
            since: {type: string, format: date-time}
            withdraw_on:
              type: object
              properties: {failures: {type: boolean}, score: {type: boolean}, cost: {type: [number, "null"]}, time_ms: {type: [integer, "null"]}}
            withdrawn_because: {type: [string, "null"]}
            canary: {$ref: "#/components/schemas/CanaryTally"}
            current: {$ref: "#/components/schemas/CanaryTally"}
    CanaryTally:
      type: object
      required: [runs, ended, failed, scored, failed_a_scorer, over_cost, over_time, mean_cost, mean_duration_ms]
      properties:
        runs: {type: integer}
        ended: {type: integer}
        failed: {type: integer}
        scored: {type: integer}
        failed_a_scorer: {type: integer}
        over_cost: {type: [integer, "null"]}
        over_time: {type: [integer, "null"]}
        mean_cost: {type: [number, "null"]}
        mean_duration_ms: {type: [integer, "null"]}
    Opinion:
      type: object
      additionalProperties: false
      required: [rating]
      properties:
        rating: {enum: [good, bad]}
        comment: {type: string, maxLength: 2000}
    Feedback:
      type: object
      required: [rating, comment, by, at]
      properties:
        rating: {enum: [good, bad]}
        comment: {type: string}
        by: {type: [string, "null"]}
        at: {type: string, format: date-time}
    Score:
      type: object
      required: [scorer, passed, grade, reason]
      properties:
        scorer: {type: string}
        passed: {type: [boolean, "null"], description: Null if the scorer could not tell}
        grade: {type: [number, "null"]}
        reason: {type: string}
    RunScores:
      type: object
      required: [scoring_run_id, scores, review, feedback]
      properties:
        scoring_run_id: {type: [string, "null"]}
        scores: {type: array, items: {$ref: "#/components/schemas/Score"}}
        review: {anyOf: [{$ref: "#/components/schemas/Feedback"}, {type: "null"}]}
        feedback: {type: array, items: {$ref: "#/components/schemas/Feedback"}}
    Interval:
      type: object
      description: Wilson's, of 95% confidence
      required: [low, high]
      properties: {low: {type: number}, high: {type: number}}
    Agreement:
      type: object
      description: Of a scorer with the reviews of the same runs
      required: [runs, rate, interval, kappa, passed_and_good, passed_but_bad, failed_but_good, failed_and_bad]
      properties:
        runs: {type: integer}
        rate: {type: number}
        interval: {$ref: "#/components/schemas/Interval"}
        kappa: {type: [number, "null"], description: "Cohen's. Null if both have only ever given the same one verdict"}
        passed_and_good: {type: integer}
        passed_but_bad: {type: integer}
        failed_but_good: {type: integer}
        failed_and_bad: {type: integer}
    ScorerSums:
      type: object
      required: [name, passed, failed, unscored, pass_rate, interval, mean_grade, agreement]
      properties:
        name: {type: string}
        passed: {type: integer}
        failed: {type: integer}
        unscored: {type: integer}
        pass_rate: {type: [number, "null"]}
        interval: {anyOf: [{$ref: "#/components/schemas/Interval"}, {type: "null"}]}
        mean_grade: {type: [number, "null"]}
        agreement: {anyOf: [{$ref: "#/components/schemas/Agreement"}, {type: "null"}]}
    VersionScores:
      type: object
      required: [version, scorers, feedback, reviews]
      properties:
        version: {type: string}
        scorers: {type: array, items: {$ref: "#/components/schemas/ScorerSums"}}
        feedback:
          type: object
          required: [good, bad]
          properties: {good: {type: integer}, bad: {type: integer}}
        reviews:
          type: object
          required: [good, bad, awaited]
          properties: {good: {type: integer}, bad: {type: integer}, awaited: {type: integer}}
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
    Labels: {type: object, additionalProperties: {type: string}}
    UsageSums:
      type: object
      required: [calls, input_tokens, cached_input_tokens, output_tokens, cost, unknown_calls, unknown_tokens_at_most, unknown_cost_at_most, unpriced_calls]
      properties:
        calls: {type: integer, description: Those whose tokens are known}
        input_tokens: {type: integer}
        cached_input_tokens: {type: integer}
        output_tokens: {type: integer}
        cost: {type: number}
        unknown_calls: {type: integer, description: Those that were lost or are under way}
        unknown_tokens_at_most: {type: integer}
        unknown_cost_at_most: {type: number}
        unpriced_calls: {type: integer, description: "Those of either kind to models without prices, which are in neither cost"}
    Outcome:
      type: object
      description: The outcome envelope
      required: [outcome_id, run_id, status, correlation_id, source, result, errors, timing, usage, stubbed]
      properties:
        outcome_id: {type: string}
        run_id: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        correlation_id: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        source: {type: object, required: [type, id, version], properties: {type: {enum: [agent, workflow]}, id: {type: string}, version: {type: string}}}
        result: {}
        errors: {type: array, items: {$ref: "#/components/schemas/Error"}}
        timing: {type: object, properties: {started_at: {type: string}, completed_at: {type: string}, duration_ms: {type: integer}}}
        execution_context: {type: [object, "null"]}
        policy: {type: [object, "null"]}
        escalation: {type: [object, "null"]}
        usage: {$ref: "#/components/schemas/Usage"}
        stubbed: {type: boolean}
        erased: {type: object, description: "Set if the run has been erased", required: [by, at], properties: {by: {type: string}, at: {type: string}}}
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
        labels: {$ref: "#/components/schemas/Labels"}
        started_at: {type: string}
        completed_at: {type: [string, "null"]}
        parent: {type: [string, "null"]}
        replay_of: {type: [string, "null"]}
    Happening:
      type: object
      required: [at, step, event, detail]
      properties:
        at: {type: string}
        step: {type: [string, "null"]}
        event: {type: string, description: "Such as `admitted`, `started`, `called_model`, `called_tool`, `retrying`, `held`, `succeeded`, `waiting`, `approved`, `answered` or `decided`"}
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
    Conversation:
      type: object
      required: [turns, is_with_person]
      properties:
        turns: {type: array, items: {$ref: "#/components/schemas/Turn"}, description: Oldest first}
        is_with_person: {type: boolean, description: "It has been handed to people, who answer in the agent's place"}
    Turn:
      type: object
      description: One message of a conversation, and what its run has made of it
      required: [run_id, status, started_at, items]
      properties:
        run_id: {type: string}
        status: {$ref: "#/components/schemas/State"}
        started_at: {type: string}
        items: {type: array, items: {$ref: "#/components/schemas/Item"}}
    Item:
      description: Something that was said or done in a run
      oneOf:
        - {$ref: "#/components/schemas/MessageItem"}
        - {$ref: "#/components/schemas/ToolCallItem"}
        - {$ref: "#/components/schemas/QuestionItem"}
        - {$ref: "#/components/schemas/AnswerItem"}
        - {$ref: "#/components/schemas/ReplyItem"}
    MessageItem:
      type: object
      description: The caller's message, which began the turn
      required: [type, text]
      properties: {type: {enum: [message]}, text: {type: string}}
    ToolCallItem:
      type: object
      description: An agent's call to a tool, once it has ended. A value of more than 8 KiB is `{cut_off}`, with the start of its JSON
      required: [type, id, tool, arguments, result]
      properties:
        type: {enum: [tool_call]}
        id: {type: string}
        tool: {type: string}
        arguments: {}
        result: {description: "What the tool gave, or else `{error}` with a code, or `{undone: true}`"}
    QuestionItem:
      type: object
      description: A question to the run's caller
      required: [type, id, text, schema]
      properties:
        type: {enum: [question]}
        id: {type: string, description: What its answer names}
        text: {type: string}
        schema: {type: object, description: The JSON Schema that the answer must fit}
    AnswerItem:
      type: object
      description: The end of a question to the run's caller
      required: [type, id, value]
      properties:
        type: {enum: [answer]}
        id: {type: string, description: The question's}
        value: {description: "Null if the caller declined, or did not answer in time"}
    ReplyItem:
      type: object
      description: The run's result as text. That is the result itself, or else its `reply`, or else its JSON
      required: [type, text, by_person]
      properties: {type: {enum: [reply]}, text: {type: string}, by_person: {type: boolean}}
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
      required: [run_id, workflow_id, version, status, correlation_id, started_at, initiator, parent, replay_of, input, is_turn, timeline, timeline_length, waiting_for, outcome]
      properties:
        run_id: {type: string}
        workflow_id: {type: string}
        version: {type: string}
        status: {$ref: "#/components/schemas/State"}
        correlation_id: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        started_at: {type: string}
        initiator: {type: [string, "null"]}
        priority: {enum: [normal, urgent]}
        parent: {type: [string, "null"]}
        replay_of: {type: [string, "null"]}
        input: {}
        answers: {type: [string, "null"], description: "For a workflow whose trigger is a callback, the run that it answers"}
        is_turn: {type: boolean, description: It is a turn of a conversation}
        timeline: {type: array, items: {$ref: "#/components/schemas/Happening"}}
        timeline_length: {type: integer, description: How many entries the whole timeline has}
        waiting_for:
          type: array
          items:
            type: object
            required: [step, state, detail, deadline]
            properties:
              step: {type: string}
              state: {enum: [barrier, approval, question, turn, batch, callback, effect, child, running, timer, paused, queued]}
              detail: {type: string, description: "In words. For an approval, a question, a turn, a batch, a callback or an effect, its id"}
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
        state: {$ref: "#/components/schemas/StepState"}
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
      description: An approval, a question or a write in doubt
      required: [id, run_id, workflow_id, step_id, correlation_id, reason, input, digest, approvers, excluded, requested_at, deadline, takes_data, may_decide, why_not]
      properties:
        id: {type: string}
        run_id: {type: string}
        workflow_id: {type: string}
        step_id: {type: string}
        correlation_id: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        reason: {type: string, description: "Why it is asked or, for a question, its text"}
        input: {description: Exactly what is decided on}
        digest: {type: string, description: Of `input`}
        approvers: {type: array, items: {type: string}, description: Empty means anyone}
        excluded: {type: [string, "null"], description: "Who started the run, if they may not decide"}
        takes_data: {type: boolean, description: An answer may have `data`}
        reply_schema: {type: object, description: "For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits"}
        requested_at: {type: string}
        deadline: {type: [string, "null"]}
        may_decide: {type: boolean, description: Whether this caller may decide it now}
        why_not: {type: [string, "null"], description: Why they may not}
        form: {$ref: "#/components/schemas/Form"}
        correction:
          type: object
          description: If a person has corrected the value
          required: [by, original, value]
          properties:
            by: {type: string, description: The last who changed it}
            original: {description: The value before any correction}
            value: {description: The value as it is now}
        approved_by: {type: array, items: {type: string}, description: "Those who have approved this value already, if any have"}
        approvals_needed: {type: integer, description: "How many people must approve, if more than one"}
        is_hold: {type: boolean, description: "If its step has failed, and is held for a person. Absent otherwise"}
        is_for_caller: {type: boolean, description: "For a question, whether it is to the run's caller"}
        legacy_id: {type: string, description: Of its workflow. Absent if that has none}
        is_handoff: {type: boolean, description: "If it asks for a conversation's next reply, in an agent's place. Absent otherwise"}
        decision:
          description: Absent from lists, and null while it is open
          anyOf: [{$ref: "#/components/schemas/Resolution"}, {type: "null"}]
    Form:
      type: object
      description: The `data` that may come with a yes
      required: [schemas, is_required, editable, value]
      properties:
        schemas: {type: array, items: {type: object}, description: "JSON Schemas, all of which the whole value must fit"}
        is_required: {type: boolean}
        editable: {type: array, items: {type: string}, description: "For a correction, the paths of the fields that may change, with dots"}
        value: {description: "For a correction, the value as it is now. Otherwise null"}
    Resolution:
      type: object
      description: How a wait ended
      required: [decision, by, reason, at]
      properties:
        decision: {enum: [approved, rejected, answered, declined, done, not_done, expired, withdrawn]}
        by: {type: string}
        reason: {type: string}
        at: {type: string}
        data: {description: "What was given with it. For a correction, the whole new value"}
    Answer:
      type: object
      additionalProperties: false
      properties:
        reason: {type: string, maxLength: 1000}
        digest: {type: string, description: Refuse unless it is about the input of this digest}
        by: {type: string, minLength: 1, maxLength: 256, description: "Who decides, where there are no keys. With a key it can only be the key's owner"}
        data: {description: "A question's answer, the fields that a correction changes, a held step's output, or the reply to a write"}
        text: {type: string, description: "In place of `data`: the value as a person would type it"}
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
        labels: {$ref: "#/components/schemas/Labels"}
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
    JsonRpc:
      type: object
      description: A message of MCP
      required: [jsonrpc]
      properties: {jsonrpc: {const: "2.0"}, id: {}, method: {type: string}, params: {type: object}, result: {type: object}, error: {type: object}}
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
