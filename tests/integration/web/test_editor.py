import pytest
from django.urls import reverse

from pipebeat.web.editor.version_diff import diff_versions
from pipelines.access import Role
from pipelines.models import Membership, Pipeline
from pipelines.selectors.definitions import build_pipeline_definition
from pipelines.selectors.watermarks import get_watermark_values
from pipelines.services import state
from pipelines.step_ids import remove_step_ids
from tests.integration.web.editor_page import EditorPage
from tests.support.factories import make_pipeline, make_python_step

READ = {"type": "read_file", "path": "orders.csv"}
SORT = {"type": "sort", "by": ["id"]}
LIMIT = {"type": "limit", "rows": 5}


@pytest.fixture
def pipeline(project):
    return make_pipeline(project, steps=[READ, SORT], params={"day": {"type": "date", "optional": True}}, priority=3)


def get_saved_definition(pipeline):
    return build_pipeline_definition(Pipeline.objects.get(pk=pipeline.pk)).dump_content()


def test_opening_panes_and_saving_creates_no_version(owner, pipeline):
    page = (
        EditorPage(owner, pipeline)
        .submit_action("open:steps.1")
        .submit_action("open:settings")
        .submit_action("open:params.0")
    )
    assert not page.submit_action("open:steps.0").draft["unsaved"]
    assert "HX-Redirect" in page.submit_action("publish").response
    assert pipeline.versions.count() == 1


def test_saving_opens_an_invalid_step_and_preserves_its_input(owner, pipeline):
    page = (
        EditorPage(owner, pipeline)
        .submit_action("add:limit")
        .submit_action("open:settings", option_rows="many")
        .submit_action("save")
    )
    assert (page.draft["pane"], page.data["option-rows"]) == ("steps.2", "many")
    assert 'id="id_option-rows_error"' in page.text
    page.submit_action("save", option_rows="5")
    assert get_saved_definition(pipeline)["steps"] == [READ, SORT, LIMIT]
    assert Pipeline.objects.get().published_version.number == 1


def test_a_step_gets_a_name_when_a_later_step_references_it(owner, pipeline):
    page = EditorPage(owner, pipeline).submit_action("add:use")
    assert '<option value="read_file_1" >Step 1: Read a file</option>' in page.text
    page.submit_action("save", option_step="read_file_1")
    assert get_saved_definition(pipeline)["steps"] == [
        READ | {"name": "read_file_1"},
        SORT,
        {"type": "use", "step": "read_file_1"},
    ]


def test_step_ids_and_references_survive_renaming_and_reordering(owner, project):
    query = {"type": "sql", "query": "SELECT orders.id, 'orders' FROM orders"}
    steps = [READ | {"name": "orders"}, SORT, query, {"type": "union", "steps": ["ORDERS"]}]
    pipeline = make_pipeline(project, steps=steps)
    step_ids = [step.step_id for step in pipeline.latest_version.spec.steps]
    page = EditorPage(owner, pipeline)
    assert "option-step_id" not in page.data
    page.submit_action("move:1:2", option_name="sales").submit_action("add:limit").submit_action(
        "save", option_rows="5"
    )
    saved_steps = build_pipeline_definition(Pipeline.objects.get()).steps
    assert [step.step_id for step in saved_steps[:4]] == [step_ids[index] for index in (0, 2, 1, 3)]
    assert saved_steps[4].step_id not in ("", *step_ids)
    assert saved_steps[1].query == """SELECT orders.id, 'orders' FROM "sales" AS orders"""
    assert saved_steps[3].steps == ["sales"]


def test_an_added_step_has_a_new_id_and_keeps_it_when_renamed_after_saving(owner, project):
    pipeline = make_pipeline(project, steps=[READ, LIMIT | {"name": "a"}])
    page = EditorPage(owner, pipeline).submit_action("open:steps.1").submit_action("remove").submit_action("add:limit")
    page.submit_action("save", option_rows="5", option_name="b").submit_action("save", option_name="c")
    removed_id, added_id, renamed_id = (
        version.spec.steps[1].step_id for version in pipeline.versions.order_by("number")
    )
    assert removed_id != added_id == renamed_id


def test_parameter_names_are_required_and_unique(owner, pipeline):
    page = EditorPage(owner, pipeline).submit_action("parameter")
    assert "A parameter needs a name" in page.submit_action("save").text
    assert "Two parameters are called" in page.submit_action("save", option_name="day").text
    page.submit_action("save", option_name="top", option_type="integer", option_default="5")
    assert get_saved_definition(pipeline)["params"]["top"] == {"type": "integer", "default": 5}


def test_renaming_preserves_the_pipeline_and_never_replaces_another(owner, project, pipeline):
    other_pipeline = make_pipeline(project, "other", [READ])
    page = EditorPage(owner, pipeline).submit_action("open:settings")
    assert "already has a pipeline" in page.submit_action("publish", option_name="other").text
    page.submit_action("publish", option_name="renamed")
    assert dict(Pipeline.objects.values_list("pk", "name")) == {pipeline.pk: "renamed", other_pipeline.pk: "other"}
    assert get_saved_definition(other_pipeline)["steps"] == [READ]


def test_a_conflict_is_reported_and_only_the_displayed_version_can_be_overwritten(owner, administrator, pipeline):
    owner_page, admin_page = EditorPage(owner, pipeline), EditorPage(administrator, pipeline)
    admin_page.submit_action("save", option_path="theirs.csv")
    assert "admin saved version 2" in owner_page.submit_action("publish", option_path="mine.csv").text
    assert "theirs.csv" in owner_page.text
    admin_page.submit_action("save", option_path="again.csv")
    assert "admin saved version 3" in owner_page.submit_action("overrule").text
    assert get_saved_definition(pipeline)["steps"][0]["path"] == "again.csv"
    owner_page.submit_action("overrule")
    assert get_saved_definition(pipeline)["steps"][0]["path"] == "mine.csv"


def test_a_description_is_not_overwritten_silently(owner, pipeline):
    first_page, second_page, third_page = (EditorPage(owner, pipeline).submit_action("open:settings") for _ in range(3))
    first_page.submit_action("save", option_description="First")
    assert "changed the description" in second_page.submit_action("save", option_description="Second").text
    third_page.submit_action("save", option_retries="2")
    assert (Pipeline.objects.get().description, get_saved_definition(pipeline)["retries"]) == ("First", 2)


@pytest.mark.parametrize("code", [make_python_step("record_call"), {"type": "command", "argv": ["true"]}])
@pytest.mark.parametrize("action", ["save", "publish", "test", "overrule"])
def test_a_user_cannot_add_a_code_step(owner, pipeline, code, action):
    page = EditorPage(owner, pipeline).submit_action("open:palette")
    assert f"add:{code['type']}" not in page.text
    assert remove_step_ids(page.submit_action(f"add:{code['type']}").draft)["steps"] == [READ, SORT]
    page.alter_draft(steps=[code], unsaved=True)
    assert "Only an Administrator" in page.submit_action(action).text
    assert get_saved_definition(pipeline)["steps"] == [READ, SORT]


def test_a_user_cannot_add_a_code_step_through_the_wizard_a_preview_or_a_rollback(owner, project):
    pipeline = make_pipeline(project, steps=[make_python_step("record_call")])
    make_pipeline(project, steps=[READ])
    page = EditorPage(owner, url=reverse("pipeline_new"))
    page.alter_draft(
        stage="schedule", project=project.pk, settings={"name": "x"}, steps=[make_python_step("record_call")]
    )
    assert "Only an Administrator" in page.submit_action("publish").text
    page.url = reverse("preview_start", args=[project.pk])
    assert "Only an Administrator" in page.submit_action("").text
    assert page.client.post(reverse("pipeline_roll_back", args=[pipeline.pk, 1])).status_code == 403
    assert (Pipeline.objects.count(), get_saved_definition(pipeline)["steps"]) == (1, [READ])


@pytest.mark.parametrize(
    "steps", [[READ], [make_python_step("raise_error")], [READ, make_python_step("record_call"), SORT]]
)
def test_a_pipeline_with_code_is_read_only_to_a_user(owner, project, steps):
    make_pipeline(project, steps=[READ])
    pipeline = make_pipeline(project, steps=[READ, make_python_step("record_call")])
    page = EditorPage(owner, pipeline)
    assert "Save and publish" not in page.text
    assert "tests.system.steps:record_call" in page.submit_action("open:steps.1").data["option-function"]
    page.alter_draft(steps=steps, pane="palette", unsaved=True)
    assert "Only an Administrator" in page.submit_action("publish").text
    assert page.client.post(reverse("pipeline_roll_back", args=[pipeline.pk, 1])).status_code == 403
    assert pipeline.versions.count() == 2


def test_a_non_member_gets_404_and_an_operator_cannot_edit(non_member, project, pipeline):
    state.update_state(pipeline.pk, {"watermark:t": "5"})
    names = "pipeline_edit", "pipeline_versions", "pipeline_watermarks"
    client = EditorPage(non_member, pipeline).client
    assert {client.get(reverse(name, args=[pipeline.pk])).status_code for name in names} == {404}
    assert "sales" not in client.get(reverse("pipeline_new"), {"project": project.pk}).text
    Membership.objects.create(project=project, user=non_member.user, role=Role.OPERATOR)
    assert {client.get(reverse(name, args=[pipeline.pk])).status_code for name in names} == {200}
    page = EditorPage(non_member, pipeline)
    page.alter_draft(steps=[READ], unsaved=True)
    assert "Only an editor" in page.submit_action("publish").text
    assert client.post(reverse("pipeline_set_watermark", args=[pipeline.pk]) + "?name=t").status_code == 403
    assert "need to be an editor" in client.post(reverse("preview_start", args=[project.pk]), page.data.dict()).text


def test_the_diff_distinguishes_added_moved_changed_and_removed_steps(project):
    drop = {"type": "drop", "columns": ["x"]}
    before = make_pipeline(project, steps=[READ, LIMIT, SORT, SORT, drop]).latest_version
    steps = [READ | {"path": "new.csv"}, SORT, SORT, LIMIT, {"type": "filter", "where": "a"}]
    changes = diff_versions(before, make_pipeline(project, steps=steps, retries=1).latest_version)
    assert [(change.change_type, change.subject, change.options) for change in changes] == [
        ("changed", "Step 1: Read a file", [("Path", "orders.csv", "new.csv")]),
        ("moved", "Step 4: Limit rows, from position 2", []),
        ("added", "Step 5: Filter rows", [("Where", "", "a")]),
        ("removed", "Step 5: Drop columns", [("Columns", "x", "")]),
        ("changed", "Settings", [("Retries", "", "1")]),
    ]


def test_a_watermark_is_set_cleared_and_validated(owner, pipeline):
    state.update_state(pipeline.pk, {"watermark:shop.orders": "5"})
    client = EditorPage(owner, pipeline).client
    url = reverse("pipeline_set_watermark", args=[pipeline.pk]) + "?name=shop.orders"
    assert "Write a number" in client.post(url, {"value": "last week"}).text
    client.post(url, {"value": "2"})
    assert get_watermark_values(owner, pipeline) == {"shop.orders": "2"}
    client.post(url, {"value": ""})
    assert get_watermark_values(owner, pipeline) == {}


def open_last_wizard_stage(actor, project):
    (project.directory / "orders.csv").write_text("id\n1\n")
    page = EditorPage(actor, url=reverse("pipeline_new"))
    return page.submit_action("next", name="new").submit_action("next", file="orders.csv").submit_action("next")


def test_the_wizard_creates_a_schedule_only_on_request_and_nothing_if_it_is_invalid(owner, project):
    page = open_last_wizard_stage(owner, project)
    page.submit_action("publish", is_scheduled="on", manual="on", cron="61 * * * *")
    assert (page.data["cron"], Pipeline.objects.count()) == ("61 * * * *", 0)
    del page.data["is_scheduled"]
    page.submit_action("save")
    pipeline = Pipeline.objects.get()
    assert (pipeline.state, get_saved_definition(pipeline)["steps"], pipeline.schedules.count()) == ("draft", [READ], 0)


def test_the_wizard_never_replaces_a_concurrently_created_pipeline(owner, project):
    page = open_last_wizard_stage(owner, project)
    other_pipeline = make_pipeline(project, "new", [LIMIT])
    assert "already has a pipeline" in page.submit_action("publish").text
    page.submit_action("next", name="newer").submit_action("next").submit_action("next").submit_action("publish")
    assert (
        get_saved_definition(other_pipeline)["steps"],
        get_saved_definition(Pipeline.objects.get(name="newer"))["steps"],
    ) == ([LIMIT], [READ])


def test_a_long_pipeline_renders_one_form_with_a_bounded_query_count(owner, project, django_assert_max_num_queries):
    page = EditorPage(owner, make_pipeline(project, steps=[READ, *[SORT] * 199]))
    with django_assert_max_num_queries(15):
        page.submit_action("open:steps.199")
    assert page.data.getlist("option-by") == ["id"]


def test_the_rollback_dialog_shows_the_diff_from_the_published_version(owner, project):
    make_pipeline(project, steps=[READ])
    pipeline = make_pipeline(project, steps=[READ, LIMIT])
    page = EditorPage(owner, url=reverse("pipeline_roll_back", args=[pipeline.pk, 1]))
    assert "Step 2: Limit rows" in page.text
