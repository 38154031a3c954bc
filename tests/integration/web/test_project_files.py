import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from pipebeat.web import middleware
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError
from pipelines.models import AuditEntry
from pipelines.selectors import project_files
from pipelines.services import files
from tests.integration.web.clients import build_url, get_page_text, make_client


def test_an_upload_comes_back_unchanged_and_never_as_a_page(owner, project):
    client, content = make_client(owner), b"<h1>\xff</h1>"
    client.post(
        build_url("file_upload", project),
        {"folder": "in/2027", "file": SimpleUploadedFile("Übersicht #1.html", content)},
    )
    assert "Übersicht #1.html" in get_page_text(client, "project_files", project, folder="in/2027")
    response = client.get(build_url("file_download", project, path="in/2027/Übersicht #1.html"))
    assert response.getvalue() == content
    assert response["Content-Type"] == "application/octet-stream" and "attachment" in response["Content-Disposition"]
    client.post(build_url("file_delete", project, path="in/2027/Übersicht #1.html"))
    assert project_files.list_files(owner, project, "in/2027") == []
    assert [entry.action for entry in AuditEntry.objects.all()[:2]] == ["deleted a file of", "uploaded a file to"]


def test_a_file_is_replaced_only_when_asked_and_only_whole(owner, project, monkeypatch):
    monkeypatch.setattr(files, "MAX_UPLOAD_BYTES", 4)
    files.save_file(owner, project, "a.csv", [b"old"])
    with pytest.raises(ConflictError, match="already exists"):
        files.save_file(owner, project, "a.csv", [b"new"])
    with pytest.raises(InvalidInputError, match="at most"):
        files.save_file(owner, project, "a.csv", [b"new", b"er"], replace=True)
    assert [path.read_bytes() for path in project.directory.iterdir()] == [b"old"]
    files.save_file(owner, project, "a.csv", [b"new"], replace=True)
    assert (project.directory / "a.csv").read_bytes() == b"new"


def test_a_request_past_the_limit_is_refused_before_it_is_read(owner, project, monkeypatch):
    monkeypatch.setattr(files, "MAX_UPLOAD_BYTES", 4)
    monkeypatch.setattr(middleware, "FORM_BYTES", 0)
    response = make_client(owner).post(build_url("file_upload", project), {"file": SimpleUploadedFile("a", b"12345")})
    assert (response.status_code, response.text) == (413, files.UPLOAD_TOO_LARGE_MESSAGE)


@pytest.mark.parametrize("path", ["../other/kept", "..\\other\\kept", "link/kept", "{other}/kept", "a\0b", ""])
def test_no_path_leaves_the_projects_folder(owner, project, path):
    other = project.directory.parent / "other"
    other.mkdir()
    (other / "kept").write_text("theirs")
    (project.directory / "link").symlink_to(other)
    path = path.format(other=other)
    for act in project_files.open_file, files.delete_file, lambda *where: files.save_file(*where, [b"x"], replace=True):
        with pytest.raises(InvalidInputError):
            act(owner, project, path)
    assert project_files.list_files(owner, project) == []
    assert (other / "kept").read_text() == "theirs"


def test_mistakes_about_files_and_folders_are_named(owner, project):
    files.save_file(owner, project, "in/a.csv", [b"1"])
    with pytest.raises(ConflictError, match="not empty"):
        files.delete_file(owner, project, "in")
    for clash in "in", "in/a.csv/b":
        with pytest.raises(ConflictError, match="a file and a directory"):
            files.save_file(owner, project, clash, [b"1"])
    with pytest.raises(InvalidInputError, match="too long"):
        files.save_file(owner, project, "x" * 300, [b"1"])
    for act in project_files.open_file, files.delete_file, project_files.list_files:
        with pytest.raises(NotFoundError):
            act(owner, project, "gone")


def test_a_long_folder_is_listed_in_parts(owner, project):
    for name in "dbca":
        (project.directory / name).touch()
    assert [entry.path for entry in project_files.list_files(owner, project, after="a", limit=2)] == ["b", "c"]
