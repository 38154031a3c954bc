from django import forms
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.schemas.pipelines import PoolOut
from pipebeat.web.administration.lookups import posted, row_of, unused_name
from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import administrator_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor
from pipelines.models import Pipeline, Pool
from pipelines.services import pools


class SizeForm(forms.Form):
    size = forms.IntegerField(
        label="Places",
        min_value=0,
        max_value=pools.MAX_POOL_SIZE,
        help_text="How many runs may use it at once, on all workers together. 0 holds them all back.",
    )


class PoolForm(SizeForm):
    name = forms.CharField(help_text="Name it after what it protects, such as warehouse.")
    field_order = ["name", "size"]


@administrator_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    found = paginate_request(request, Pool.objects.all(), "name")
    users = Pipeline.objects.filter(pool__in=[pool.name for pool in found], archived=False).order_by()
    counts = dict(users.values_list("pool").annotate(count=Count("*")))
    states = PoolOut.from_models(found.rows)
    found.rows = [(pool, state.in_use, counts.get(pool.name, 0)) for pool, state in zip(found, states, strict=True)]
    subtitle = "Limits on how many runs use something at once."
    return render_page(request, "administration/pools.html", title="Pools", subtitle=subtitle, pools=found)


@administrator_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = PoolForm(posted(request), initial={"size": 1})
    if form.is_valid():
        with collect_form_errors(form):
            pool = pools.save_pool(actor, unused_name(Pool, form.cleaned_data["name"]), form.cleaned_data["size"])
            return redirect_on_success(request, f"Created {pool}.", reverse("pools"))
    return render_page(request, "web/dialog.html", title="New Pool", form=form, submit_label="Create pool")


@administrator_view
def resize(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pool = row_of(Pool, pk)
    form = SizeForm(posted(request), initial={"size": pool.size})
    if form.is_valid():
        pools.save_pool(actor, pool.name, form.cleaned_data["size"])
        return redirect_on_success(request, f"Resized {pool}.", fallback_url=reverse("pools"))
    return render_page(request, "web/dialog.html", title=f"Resize {pool}", form=form)


@administrator_view
def delete(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pool = row_of(Pool, pk)
    if request.method == "POST":
        pools.delete_pool(actor, pool)
        return redirect_on_success(request, f"Deleted {pool}.", reverse("pools"))
    return render_confirmation(request, f"Delete {pool}?", "A pool can be deleted once no pipeline uses it.", "Delete")
