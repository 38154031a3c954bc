"""Named limits on how many runs use something at once."""

from django.db import transaction

from pipelines.access import Actor
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Pipeline, Pool
from pipelines.services import audit
from pipelines.validation import check_name

MAX_POOL_SIZE = 1000


@transaction.atomic
def save_pool(actor: Actor, name: str, size: int) -> Pool:
    """A size of 0 holds back every run that uses the pool."""
    if not 0 <= size <= MAX_POOL_SIZE:
        raise InvalidInputError(f"A pool's size is from 0 to {MAX_POOL_SIZE}.", "size")
    if unchanged := Pool.objects.filter(name=check_name(name, "name"), size=size).first():
        return unchanged
    actor.require_administrator("make or resize a pool")
    audit.record_action(actor, "sized pool", name, detail=str(size))
    return Pool.objects.update_or_create(name=name, defaults={"size": size})[0]


@transaction.atomic
def delete_pool(actor: Actor, pool: Pool) -> None:
    actor.require_administrator("delete a pool")
    if users := Pipeline.objects.filter(pool=pool.name).select_related("project")[:10]:
        raise ConflictError(f"The pool {pool} is used by {', '.join(map(str, users))}.")
    audit.record_action(actor, "deleted pool", pool)
    pool.delete()
