asyncapi: 3.0.0
info:
  title: Quorate's subjects
  version: "1"
  description: |
    What a Quorate fleet receives and sends over NATS. `os` stands for the setting `prefix`, in subjects and in types.
    Events are CloudEvents 1.0. Delivery is at least once, so drop repeats by `id`. Objects may gain fields in later
    releases. What is tagged `internal` is for the services alone, as are the subjects under which they store their
    state: `os.state.>`, `os.registry.>`, `os.refused.>`, `os.memory.*` and `os.cache.*`.
defaultContentType: application/cloudevents+json
servers:
  broker: {host: "127.0.0.1:4222", protocol: nats, description: "NATS with JetStream, as in `nats_url`"}

operations:
  admitTriggers: {action: receive, channel: {$ref: "#/channels/triggers"}}
  admitEvents: {action: receive, channel: {$ref: "#/channels/sources"}}
  announceOutcomes: {action: send, channel: {$ref: "#/channels/outcomes"}}
  requestApprovals: {action: send, channel: {$ref: "#/channels/approvalRequested"}}
  announceDecisions: {action: send, channel: {$ref: "#/channels/approvalDecided"}}
  askQuestions: {action: send, channel: {$ref: "#/channels/questionRequested"}}
  announceAnswers: {action: send, channel: {$ref: "#/channels/questionDecided"}}
  announceDoubts: {action: send, channel: {$ref: "#/channels/effectUnknown"}}
  announceFindings: {action: send, channel: {$ref: "#/channels/effectResolved"}}
  announceWithdrawals: {action: send, channel: {$ref: "#/channels/canaries"}}
  announceBatches: {action: send, channel: {$ref: "#/channels/batches"}}
  announceDeadLetters: {action: send, channel: {$ref: "#/channels/deadLetters"}}
  sampleResponses: {action: send, channel: {$ref: "#/channels/sampledResponses"}}
  emitEvents: {action: send, channel: {$ref: "#/channels/emitted"}}
  keepEvents: {action: send, channel: {$ref: "#/channels/emittedCopies"}}

channels:
  triggers:
    address: os.trigger.{workflow_id}
    description: Publish through JetStream. Once acknowledged, a trigger becomes a run or a dead letter.
    parameters: {workflow_id: {}}
    messages: &triggers
      structured: {$ref: "#/components/messages/StructuredTrigger"}
      binary: {$ref: "#/components/messages/BinaryTrigger"}
      bare: {$ref: "#/components/messages/BareTrigger"}
  sources:
    address: null
    description: The `trigger_source` of a contract whose `trigger_type` is `event`.
    messages: *triggers
  outcomes:
    address: os.outcome.{ending}
    description: The end of a run, or of an agent's step, also one that was cancelled. `OS_OUTCOMES` keeps them.
    parameters: {ending: {enum: [succeeded, partial, failed, timed_out, blocked, escalated, cancelled]}}
    messages: {outcome: {$ref: "#/components/messages/Outcome"}}
  approvalRequested:
    address: os.approval.requested
    description: |
      A step waits for a person's approval, or has failed and is held. Where a gate needs several people, each is asked
      under a new `id`. `OS_EVENTS` keeps this and the next three.
    messages: {opened: {$ref: "#/components/messages/WaitOpened"}}
  approvalDecided:
    address: os.approval.decided
    messages: {closed: {$ref: "#/components/messages/WaitClosed"}}
  effectUnknown:
    address: os.effect.unknown
    description: |
      A write may or may not have been made, and waits until one of its `approvers` has looked. The event has no
      `reply_schema`; the gateway's `GET /v1/effects` gives that.
    messages: {opened: {$ref: "#/components/messages/WaitOpened"}}
  effectResolved:
    address: os.effect.resolved
    description: A person has settled it or, where a replay asked about a job, that job's late reply has.
    messages: {closed: {$ref: "#/components/messages/WaitClosed"}}
  questionRequested:
    address: os.question.requested
    description: |
      A step asks its run's caller or its `approvers` for a value, or a conversation has been handed to people. The
      question's text is `reason`. `OS_QUESTIONS` keeps this and the next.
    messages: {opened: {$ref: "#/components/messages/WaitOpened"}}
  questionDecided:
    address: os.question.decided
    description: It was answered or declined, or its time ran out. A question that its run's end withdraws has no event.
    messages: {closed: {$ref: "#/components/messages/WaitClosed"}}
  canaries:
    address: os.canary.withdrawn
    description: A canary has withdrawn itself, or was rolled back. `OS_CANARIES` keeps it.
    messages: {withdrawn: {$ref: "#/components/messages/CanaryWithdrawn"}}
  batches:
    address: os.batch.completed
    description: All of a batch's runs have ended. `OS_EVENTS` keeps it.
    messages: {completed: {$ref: "#/components/messages/BatchCompleted"}}
  deadLetters:
    address: os.dlq.{workflow_id}
    description: "`OS_DLQ` keeps a letter until it is replayed or dropped."
    parameters: {workflow_id: {description: "`_unknown` if the message names no valid one"}}
    messages: {letter: {$ref: "#/components/messages/DeadLetter"}}
  sampledResponses:
    address: os.response.sampled_for_review
    description: Follows a contract's `response_finalized`, for its `review_sample_rate`. `OS_EVENTS` keeps it.
    messages: {sample: {$ref: "#/components/messages/SampledResponse"}}
  emitted:
    address: null
    description: |
      A subject that a contract names in `emitted_events` or in a `publish-event` step. No stream need hold it.
      A `partial` run sends only those of its `emitted_events` that have `accept_partial`.
    messages: {event: {$ref: "#/components/messages/Emitted"}}
  emittedCopies:
    address: os.event.{subject}
    description: A copy of each emitted event, with the same `id`. `OS_EVENTS` keeps it.
    parameters: {subject: {description: "The event's own subject, dots included"}}
    messages: {event: {$ref: "#/components/messages/Emitted"}}

  steps:
    address: os.step.ready.{queue}
    description: Steps for workers. A run's first steps have `.first` after the queue.
    parameters: {queue: {}}
    tags: &internal [{name: internal}]
    messages: &work {work: {$ref: "#/components/messages/Work"}}
  timers: {address: os.step.timer, description: Steps that wait for a time., tags: *internal, messages: *work}
  openings: {address: os.barrier.opened, description: A join or a vote has begun., tags: *internal, messages: *work}
  arrivals: {address: os.branch.arrived, description: A branch has ended., tags: *internal, messages: *work}
  votes: {address: os.vote.cast, description: A voter has ended., tags: *internal, messages: *work}
  journal:
    address: os.journal.{partition}.{run_id}.{key}
    description: Each record of a run, written once. Large values lie beside them, in chunks.
    parameters: {partition: {}, run_id: {}, key: {}}
    tags: *internal
    messages: &record {record: {$ref: "#/components/messages/Record"}}
  closures:
    address: os.closed.{run_id}
    description: The run has left the journal.
    parameters: {run_id: {}}
    tags: *internal
    messages: *record
  ledger:
    address: os.ledger.question
    description: A request with `quorate.v1.Question`, whose reply is `quorate.v1.Answer`.
    tags: *internal
  ledgerBinding:
    address: os.ledger.binding.{partition}
    description: Which database holds the history of a partition's runs. `OS_LEDGER` keeps the latest.
    parameters: {partition: {}}
    tags: *internal
  reserve:
    address: os.reserve.{part}.{kind}
    description: Padding that keeps room in the broker's store, in `OS_RESERVE`.
    parameters: {part: {}, kind: {}}
    tags: *internal
  signals:
    address: os.signal.{signal}
    description: |
      `halted` stops steps that are running. Workers answer `roll-call` on `present.CALLER`. On `catch-up.RUN_ID`, they
      send that run's texts again from their start. On `new-lane`, they look for lanes that they do not serve.
    parameters: {signal: {}}
    tags: *internal
  texts:
    address: os.stream.{run_id}.{step}
    description: Pieces of a streaming step's text, from its worker to its readers. Nothing stores them.
    parameters: {run_id: {}, step: {}}
    tags: *internal

components:
  messages:
    StructuredTrigger:
      summary: Known by `specversion` in the body, or by its `Content-Type`. `source` and `id` are its key.
      payload:
        type: object
        required: [specversion, id, source, type]
        properties:
          specversion: {const: "1.0"}
          id: {type: string, minLength: 1}
          source: {type: string, minLength: 1}
          type: {type: string}
          data: {description: "The input; by default `{}`"}
          data_base64: {type: string, description: "In place of `data`, its JSON in Base64"}
          correlationid: {$ref: "#/components/schemas/Id"}
          causationid: {$ref: "#/components/schemas/Id"}
          traceparent: {$ref: "#/components/schemas/Traceparent"}
          labels: {type: string, description: "`NAME=VALUE`, with commas between"}
          priority: {enum: [normal, urgent]}
          workflowversion: {type: string, description: "A version, a range or an alias; by default the current version"}
          initiator: {$ref: "#/components/schemas/Id"}
      examples:
        - payload:
            specversion: "1.0"
            id: e-1
            source: shop
            type: refund.requested
            correlationid: ticket-7
            data: {order_id: A-7, amount: 20}
    BinaryTrigger:
      summary: Known by the header `ce-specversion`. Its attributes are those of a structured one, percent-encoded.
      contentType: application/json
      headers:
        type: object
        required: [ce-specversion, ce-id, ce-source]
        properties:
          ce-specversion: {const: "1.0"}
          ce-id: {type: string, minLength: 1}
          ce-source: {type: string, minLength: 1}
          ce-type: {type: string}
          ce-correlationid: {type: string}
          ce-causationid: {type: string}
          ce-traceparent: {$ref: "#/components/schemas/Traceparent"}
          ce-labels: {type: string}
          ce-priority: {enum: [normal, urgent]}
          ce-workflowversion: {type: string}
          ce-initiator: {type: string}
      payload: {description: The input}
      examples:
        - headers: {ce-specversion: "1.0", ce-id: e-2, ce-source: shop, ce-type: refund.requested, ce-correlationid: ticket-8}
          payload: {order_id: A-8, amount: 20}
    BareTrigger:
      summary: Any other JSON. Unless the contract has a key, each message makes a run.
      contentType: application/json
      headers: {type: object, properties: {traceparent: {$ref: "#/components/schemas/Traceparent"}}}
      payload: {description: "The input. If it has a `correlation_id` or a `causation_id`, they are the run's"}
      examples:
        - payload: {order_id: A-9, amount: 20, correlation_id: ticket-9}
    Outcome:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/Outcome"}}
    WaitOpened:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/Wait"}}
    WaitClosed:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {allOf: [{$ref: "#/components/schemas/Wait"}, {required: [decision]}]}}
    CanaryWithdrawn:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/CanaryWithdrawal"}}
    BatchCompleted:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/Batch"}}
    DeadLetter:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/DeadLetter"}}
    SampledResponse:
      payload:
        allOf:
          - {$ref: "#/components/schemas/Event"}
          - properties: {data: {$ref: "#/components/schemas/Sample"}}
    Emitted:
      summary: "`data` is the contract's own or, above 512 KiB, `{result_ref: {run_id, bytes}}`."
      payload: {$ref: "#/components/schemas/Event"}
    Work:
      summary: A binary-mode CloudEvent whose body is `quorate.v1.Work`, of proto/quorate/v1/work.proto.
      contentType: application/protobuf
    Record:
      summary: "`quorate.v1.Record`, of proto/quorate/v1/journal.proto."
      contentType: application/protobuf

  schemas:
    Id: {type: string, maxLength: 512, description: At most 512 bytes}
    Uuid: {type: string, format: uuid}
    Time: {type: string, format: date-time}
    Count: {type: integer, minimum: 0}
    Traceparent:
      type: string
      pattern: "^[0-9a-fA-F]{2}-[0-9a-fA-F]{32}-[0-9a-fA-F]{16}-[0-9a-fA-F]{2}$"
      description: W3C's trace context
    Status: {enum: [success, partial, failure, timeout, blocked, escalated, cancelled]}
    Event:
      type: object
      required: [specversion, id, source, type, time, datacontenttype, correlationid, causationid, traceparent, data]
      properties:
        specversion: {const: "1.0"}
        id: {$ref: "#/components/schemas/Uuid"}
        source: {const: "urn:quorate"}
        type: {type: string, description: "The subject. For a dead letter `os.dlq`, and for a copy the first subject"}
        time: {$ref: "#/components/schemas/Time"}
        datacontenttype: {const: application/json}
        correlationid: {$ref: "#/components/schemas/Id"}
        causationid: {$ref: "#/components/schemas/Id"}
        traceparent: {$ref: "#/components/schemas/Traceparent"}
        data: {}
    Errors:
      type: array
      description: The first is the cause
      items:
        type: object
        required: [code, message, recoverable]
        properties:
          code: {type: string, description: "One of the engine's, such as `EXPRESSION_FAILED`, or one that a function chose"}
          message: {type: string}
          recoverable: {type: boolean}
          step_id: {type: [string, "null"]}
    Outcome:
      type: object
      description: |
        An agent's event has the required fields and `step_id`. A workflow's has the whole envelope or, with
        `outcome_metadata_only`, the required fields alone.
      required: [outcome_id, event_type, emitted_at, source, workflow_id, run_id, correlation_id, status, duration_ms, usage, stubbed]
      properties:
        outcome_id: {$ref: "#/components/schemas/Uuid"}
        event_type: {type: string, description: The subject}
        emitted_at: {$ref: "#/components/schemas/Time"}
        source:
          type: object
          required: [type, id, version, domain]
          properties:
            type: {enum: [agent, workflow]}
            id: {type: string}
            version: {type: string}
            domain: {type: [string, "null"]}
        workflow_id: {type: string}
        run_id: {$ref: "#/components/schemas/Uuid"}
        correlation_id: {$ref: "#/components/schemas/Id"}
        labels: {type: object, additionalProperties: {type: string}, description: Absent if there are none}
        status: {$ref: "#/components/schemas/Status"}
        duration_ms: {type: integer, description: With queueing and retries}
        usage:
          type: object
          required: [input_tokens, output_tokens, model_calls]
          properties:
            input_tokens: {$ref: "#/components/schemas/Count"}
            output_tokens: {$ref: "#/components/schemas/Count"}
            model_calls: {$ref: "#/components/schemas/Count"}
            cost: {type: number, description: "Of the calls to models that have prices, in the unit of those"}
            calls_with_unknown_tokens:
              type: integer
              minimum: 0
              description: Those among `model_calls` that may have been billed, and whose tokens and cost are not counted
            cached_input_tokens:
              type: integer
              minimum: 0
              description: Those among `input_tokens` that were read from a provider's cache
            cache_write_tokens:
              type: integer
              minimum: 0
              description: Those among `input_tokens` that were written to a provider's cache
            reasoning_tokens: {type: integer, minimum: 0, description: Those among `output_tokens` that were thoughts}
        stubbed: {type: boolean}
        step_id: {type: string}
        outcome_version: {const: "1.0"}
        causation_id: {$ref: "#/components/schemas/Id"}
        result: {description: "Null if there is none, or if it is above 512 KiB"}
        result_ref:
          type: object
          description: In place of a result above 512 KiB
          required: [run_id, bytes]
          properties: {run_id: {$ref: "#/components/schemas/Uuid"}, bytes: {$ref: "#/components/schemas/Count"}}
        quality: {type: "null"}
        errors: {$ref: "#/components/schemas/Errors"}
        escalation:
          type: [object, "null"]
          required: [reason, target, hitl_request_id]
          properties:
            reason: {type: [string, "null"], description: The first error's code}
            target: {type: [string, "null"], description: "`error_policy.escalate_to`"}
            hitl_request_id: {type: [string, "null"], description: The last approval's id}
        policy:
          type: [object, "null"]
          description: What gates and approvers decided
          required: [decision, decisions]
          properties:
            decision: {type: string, description: The last one's}
            decisions:
              type: array
              items:
                type: object
                required: [gate, decision, by, reason]
                properties:
                  gate: {type: string}
                  decision: {type: string}
                  by: {type: string}
                  reason: {type: string}
                  approval_id: {type: [string, "null"]}
        timing:
          type: object
          required: [started_at, completed_at, duration_ms]
          properties:
            started_at: {$ref: "#/components/schemas/Time"}
            completed_at: {$ref: "#/components/schemas/Time"}
            duration_ms: {$ref: "#/components/schemas/Count"}
        execution_context:
          type: object
          required: [execution_pattern]
          properties:
            execution_pattern: {type: string}
            parallel_task_count: {type: [integer, "null"]}
            partial_failure_count: {type: [integer, "null"]}
            quorum_achieved: {type: [string, "null"], description: Such as `2-of-3`}
            branches_taken: {type: [array, "null"], items: {type: string}}
            iterations_used: {type: [integer, "null"]}
            sub_workflow_outcomes:
              type: [array, "null"]
              items:
                type: object
                required: [workflow_id, run_id, awaited, status]
                properties:
                  workflow_id: {type: string}
                  run_id: {$ref: "#/components/schemas/Uuid"}
                  awaited: {type: boolean}
                  status: {anyOf: [{$ref: "#/components/schemas/Status"}, {type: "null"}]}
    Wait:
      type: object
      description: |
        With `outcome_metadata_only`, or above 512 KiB, `reason` and `input` are null, and `form`, `correction` and the
        decision's `data` are left out.
      required: [id, run_id, workflow_id, step_id, correlation_id, reason, input, digest, approvers, excluded, requested_at, deadline]
      properties:
        id: {type: string, description: What an answer names}
        run_id: {$ref: "#/components/schemas/Uuid"}
        workflow_id: {type: string}
        step_id: {type: string, description: "Its id, then its round or item, as in `draft@2`"}
        correlation_id: {$ref: "#/components/schemas/Id"}
        labels: {type: object, additionalProperties: {type: string}, description: Absent if there are none}
        reason: {type: [string, "null"]}
        input: {description: Exactly what is decided on}
        digest: {type: string, description: Of `input`}
        approvers: {type: array, items: {type: string}, description: Empty means anyone}
        excluded: {type: [string, "null"], description: "Who started the run, if they may not decide"}
        requested_at: {$ref: "#/components/schemas/Time"}
        deadline: {type: [string, "null"], format: date-time}
        form:
          type: object
          description: The `data` that may come with a yes
          required: [schemas, is_required, editable, value]
          properties:
            schemas: {type: array, items: {type: object}, description: "JSON Schemas, all of which the whole value must fit"}
            is_required: {type: boolean}
            editable: {type: array, items: {type: string}, description: "For a correction, the paths of the fields that may change"}
            value: {description: "For a correction, the value as it is now. Otherwise null"}
        correction:
          type: object
          description: If a person has corrected the value before this wait
          required: [by, original, value]
          properties:
            by: {type: string, description: The last who changed it}
            original: {description: The value before any correction}
            value: {description: The value as it is now}
        approved_by: {type: array, items: {type: string}, description: "Those who have approved this value already, if any have"}
        approvals_needed: {type: integer, minimum: 2, description: "How many people must approve, if more than one"}
        is_hold: {const: true, description: "If its step has failed, and is held for a person"}
        is_for_caller: {type: boolean, description: "For a question, whether it is to the run's caller"}
        decision:
          type: object
          description: Once there is one
          required: [decision, by, reason, at]
          properties:
            decision: {enum: [approved, rejected, answered, declined, done, not_done, expired]}
            by: {type: string}
            reason: {type: string}
            at: {$ref: "#/components/schemas/Time"}
            data: {description: "What was given with it. For a correction, the whole new value"}
    CanaryWithdrawal:
      type: object
      required: [workflow_id, version, current, reason]
      properties:
        workflow_id: {type: string}
        version: {type: string}
        current: {type: string, description: The version that new runs get}
        reason: {type: string}
    Batch:
      type: object
      required: [batch_id, name, workflow_id, total, counts]
      properties:
        batch_id: {$ref: "#/components/schemas/Uuid"}
        name: {type: string, description: The batch's key}
        workflow_id: {type: string}
        total: {$ref: "#/components/schemas/Count"}
        counts: {type: object, description: Runs by status, additionalProperties: {$ref: "#/components/schemas/Count"}}
    DeadLetter:
      type: object
      required: [format, id, kind, workflow_id, version, status, errors, correlation_id, created_at, subject]
      properties:
        format: {const: 1}
        id: {type: string, format: uuid, description: "For a run, the run's id"}
        kind: {enum: [failed, refused, compensation, trigger, unreadable], description: The last two have no run}
        workflow_id: {type: string}
        version: {type: [string, "null"]}
        status: {anyOf: [{$ref: "#/components/schemas/Status"}, {type: "null"}]}
        errors: {$ref: "#/components/schemas/Errors"}
        correlation_id: {$ref: "#/components/schemas/Id"}
        labels: {type: object, additionalProperties: {type: string}, description: Absent if there are none}
        created_at: {$ref: "#/components/schemas/Time"}
        subject: {type: [string, "null"], description: Of a message that was refused}
    Sample:
      type: object
      required: [run_id, workflow_id, outcome_id, response]
      properties:
        run_id: {$ref: "#/components/schemas/Uuid"}
        workflow_id: {type: string}
        outcome_id: {$ref: "#/components/schemas/Uuid"}
        response: {description: "The data of `response_finalized`. Null with `outcome_metadata_only`, or above 512 KiB"}
