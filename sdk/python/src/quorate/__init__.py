"""Run Quorate workflows, and serve Python functions and agents as their steps."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import QuorateError, StepError
from ._reports import report_usage, stream_text
from ._serve import serve
from ._steps import step

if TYPE_CHECKING:
    from ._async.client import AsyncClient
    from ._async.streams import AsyncTextStream
    from ._blocking.client import Client
    from ._blocking.streams import TextStream
    from ._local.running import arun, run
    from ._local.testing import Case, cases
    from ._replies import Reply
    from ._types import (
        Action,
        ApiKey,
        Approval,
        Caller,
        Cap,
        Contract,
        DeadLetter,
        Decision,
        Deployment,
        Erasure,
        Fault,
        Feedback,
        Fleet,
        Gate,
        Graph,
        Happening,
        History,
        Item,
        LetterCause,
        LetterResult,
        ModelCall,
        Outcome,
        OutcomeEvent,
        Pattern,
        Promotion,
        Question,
        QuestionItem,
        RecordedCase,
        Role,
        Run,
        RunScores,
        RunSteps,
        RunSummary,
        Score,
        StepDetail,
        StepSummary,
        Task,
        TextEvent,
        Tool,
        Trace,
        Turn,
        UsageReport,
        VersionScores,
        Workflow,
        WorkflowGraph,
        WriteInDoubt,
    )
else:
    _MODULES = {
        "AsyncClient": "._async.client",
        "AsyncTextStream": "._async.streams",
        "Client": "._blocking.client",
        "TextStream": "._blocking.streams",
        "arun": "._local.running",
        "run": "._local.running",
        "Case": "._local.testing",
        "cases": "._local.testing",
        "Reply": "._replies",
    }

    # A worker starts a file of steps many times over, and that needs none of these.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES.get(name, "._types"), __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "Action",
    "ApiKey",
    "Approval",
    "AsyncClient",
    "AsyncTextStream",
    "Caller",
    "Cap",
    "Case",
    "Client",
    "Contract",
    "DeadLetter",
    "Decision",
    "Deployment",
    "Erasure",
    "Fault",
    "Feedback",
    "Fleet",
    "Gate",
    "Graph",
    "Happening",
    "History",
    "Item",
    "LetterCause",
    "LetterResult",
    "ModelCall",
    "Outcome",
    "OutcomeEvent",
    "Pattern",
    "Promotion",
    "Question",
    "QuestionItem",
    "QuorateError",
    "RecordedCase",
    "Reply",
    "Role",
    "Run",
    "RunScores",
    "RunSteps",
    "RunSummary",
    "Score",
    "StepDetail",
    "StepError",
    "StepSummary",
    "Task",
    "TextEvent",
    "TextStream",
    "Tool",
    "Trace",
    "Turn",
    "UsageReport",
    "VersionScores",
    "Workflow",
    "WorkflowGraph",
    "WriteInDoubt",
    "arun",
    "cases",
    "report_usage",
    "run",
    "serve",
    "step",
    "stream_text",
]
