"""The queryset filter, the role lookup and the SQL condition agree for every kind of user."""

import pytest
from django.contrib.auth.models import User
from django.db.models import Value

from pipelines.access import Actor, HasProjectAccess, Role, RoleLookup
from pipelines.models import Membership, Project


@pytest.mark.parametrize(
    ("relation", "expected_role"),
    [
        ("administrator", Role.OWNER),
        ("owner", Role.OWNER),
        ("member", Role.EDITOR),
        ("member", Role.OPERATOR),
        ("member", Role.VIEWER),
        ("non_member", None),
    ],
)
def test_every_form_of_the_access_rule_gives_the_same_result(project, relation, expected_role):
    user = User.objects.create(username="subject", is_superuser=relation == "administrator")
    if relation == "owner":
        project.owner = user
        project.save()
    if relation == "member":
        Membership.objects.create(project=project, user=user, role=expected_role)
    actor = Actor(user, "admin")

    assert project.get_role(actor) == expected_role
    for role in Role:
        assert (project in Project.objects.filter_visible(actor, role)) == (role <= (expected_role or 0))
    projects = Project.objects.annotate(has_access=HasProjectAccess(Value(user.pk), "pk"))
    assert projects.get(pk=project.pk).has_access == (expected_role is not None)


def test_role_lookup_executes_no_query_for_an_owner_and_one_for_a_member(project, django_assert_num_queries):
    member = User.objects.create(username="member")
    projects = [project, Project.objects.create(name="second", owner=project.owner)]
    Membership.objects.create(project=project, user=member, role=Role.VIEWER)
    owner_roles, member_roles = RoleLookup(Actor(project.owner, "admin")), RoleLookup(Actor(member, "admin"))
    with django_assert_num_queries(0):
        assert list(map(owner_roles.get_role, projects)) == [Role.OWNER, Role.OWNER]
    with django_assert_num_queries(1):
        assert list(map(member_roles.get_role, projects)) == [Role.VIEWER, None]
