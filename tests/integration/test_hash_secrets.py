"""The project's hash key, and who can read a salt."""

import hmac

import pytest
from django.urls import reverse

from executions.services import run_control
from executions.worker.preview_runner import run_local_preview
from pipebeat.accounts.tokens import create_token
from pipebeat.definitions.export import export_project
from pipebeat.web.editor.draft_editor import DraftEditor
from pipebeat.web.editor.drafts import Draft
from pipelines.access import Role
from pipelines.errors import InvalidInputError
from pipelines.models import ProjectHashKey
from pipelines.selectors.definitions import build_pipeline_definition
from pipelines.services.projects import create_project, share_project
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline

QUERY = {"type": "sql", "query": "SELECT unnest([' Zoë@example.com', '', NULL]) AS email"}
HASH = {"type": "hash", "columns": "email", "keyed": True, "normalize": True}


def preview_hashes(pipeline):
    result = run_local_preview(SYSTEM, pipeline.project, build_pipeline_definition(pipeline))
    return [value for (value,) in result.sample]


@pytest.mark.parametrize("algorithm", ["sha256", "sha1", "md5"])
def test_a_keyed_hash_is_the_hmac_with_the_projects_key_in_runs_and_previews(project, algorithm):
    key = bytes(ProjectHashKey.objects.get(project=project).key)
    expected = [hmac.new(key, "szoë@example.com".encode(), algorithm).hexdigest(), "", None]
    pipeline = make_pipeline(project, steps=[QUERY, HASH | {"algorithm": algorithm, "salt": "s"}])
    run = run_control.trigger_run(SYSTEM, pipeline)
    execute_queued_runs()
    assert [value for (value,) in run.attempts.get().steps[-1]["sample"]] == preview_hashes(pipeline) == expected


def test_a_keyed_hash_depends_on_the_project_and_not_on_the_installations_key(project, owner, settings):
    pipeline = make_pipeline(project, steps=[QUERY, HASH])
    hashes = preview_hashes(pipeline)
    settings.SECRET_KEY = "another-test-only-key"
    assert preview_hashes(pipeline) == hashes
    assert preview_hashes(make_pipeline(create_project(owner, "other"), steps=[QUERY, HASH])) != hashes


def test_the_editor_adds_a_keyed_hash(project, owner):
    editor = DraftEditor(owner, project, Draft())
    editor.handle_action("add:hash")
    assert editor.draft.steps == [{"type": "hash", "keyed": True}]


@pytest.mark.parametrize("role", [Role.VIEWER, Role.OPERATOR, Role.EDITOR])
def test_only_editors_read_salts_and_environment_variables(project, non_member, client, role):
    for secret in ("kestrel-1", "kestrel-2"):
        command = {"type": "command", "argv": ["true"], "env": {"LOGIN": secret}}
        pipeline = make_pipeline(project, steps=[QUERY, HASH | {"salt": secret}, command])
    share_project(SYSTEM, project, non_member.user, role)
    client.force_login(non_member.user)
    headers = {"Authorization": f"Bearer {create_token(non_member, non_member.user, 'test')[1]}"}
    paths = [reverse(name, args=[pipeline.pk]) for name in ("pipeline", "pipeline_versions", "pipeline_edit")]
    paths += [f"/api/v1/pipelines/sales/orders{suffix}" for suffix in ("", "/versions", "/versions/1")]
    responses = [client.get(path, headers=headers) for path in paths]
    assert {response.status_code for response in responses} == {200}
    for text in [export_project(non_member, project), *(response.text for response in responses)]:
        assert ("kestrel" in text) == (role == Role.EDITOR)
    assert pipeline.versions.filter(definition__contains="kestrel").count() == 2


@pytest.mark.parametrize(
    "step", [HASH | {"salt": "(hidden)"}, {"type": "command", "argv": ["true"], "env": {"A": "(hidden)"}}]
)
def test_a_masked_value_cannot_be_saved(project, step):
    with pytest.raises(InvalidInputError, match="Export as an Editor"):
        make_pipeline(project, steps=[QUERY, step])
