from django.urls import reverse

from pipebeat.accounts.tokens import create_token


def test_the_pages_escape_formulas_and_the_api_serves_the_stored_bytes(project, owner, client):
    content = b"name,amount\n=1+1,-5\n"
    for name in ("out.CSV", "out.bin"):
        (project.directory / name).write_bytes(content)
    client.force_login(owner.user)
    url = reverse("file_download", args=[project.pk])
    response = client.get(url, {"path": "out.CSV"})
    assert (response.getvalue(), response.get("Content-Length")) == (b"name,amount\n'=1+1,-5\n", None)
    assert client.get(url, {"path": "out.bin"}).getvalue() == content
    headers = {"Authorization": f"Bearer {create_token(owner, owner.user, 'test')[1]}"}
    assert client.get("/api/v1/projects/sales/files/out.CSV", headers=headers).getvalue() == content
