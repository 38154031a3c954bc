from pipelines.models.audit import AuditEntry
from pipelines.models.connections import StoredConnection
from pipelines.models.installation import Installation
from pipelines.models.pipelines import Pipeline, PipelineState, PipelineVersion, Pool
from pipelines.models.projects import Membership, Project, ProjectHashKey

__all__ = [
    "AuditEntry",
    "Installation",
    "Membership",
    "Pipeline",
    "PipelineState",
    "PipelineVersion",
    "Pool",
    "Project",
    "ProjectHashKey",
    "StoredConnection",
]
