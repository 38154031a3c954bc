import json
from collections.abc import Iterable

from pipelines.access import Actor, Role
from pipelines.definition import PipelineDefinition
from pipelines.models import Pipeline, PipelineVersion, Project
from pipelines.steps.lineage.concealment import HIDDEN


def build_pipeline_definition(pipeline: Pipeline, version: PipelineVersion | None = None) -> PipelineDefinition:
    """Return the definition of `version`, by default the latest version, which may be a draft."""
    version = version or pipeline.latest_version
    spec_fields = dict(version.spec) if version else {}
    return PipelineDefinition.model_construct(**spec_fields, name=pipeline.name, description=pipeline.description)


def redact_versions(actor: Actor, project: Project, versions: Iterable[PipelineVersion | None]) -> None:
    """Unless `actor` may edit `project`, mask salts and environment variables in the loaded `versions`, in place."""
    candidates = [
        version for version in versions if version and ('"salt"' in version.definition or '"env"' in version.definition)
    ]
    if not candidates or (project.get_role(actor) or Role.VIEWER) >= Role.EDITOR:
        return
    for version in candidates:
        content = json.loads(version.definition)
        for step in content["steps"]:
            if step["type"] == "hash" and "salt" in step:
                step["salt"] = HIDDEN
            elif step["type"] == "command" and "env" in step:
                step["env"] = dict.fromkeys(step["env"], HIDDEN)
        version.definition = json.dumps(content)
        version.__dict__.pop("spec", None)
