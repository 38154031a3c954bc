import random

import pytest

from pipelines.step_ids import match_step_ids

SEEDS = range(200)


def generate_steps(rng):
    steps = []
    for index in range(rng.randint(1, 8)):
        step = {"type": rng.choice(["read", "write", "sort"]), "table": rng.choice("abc"), "rows": rng.randrange(2)}
        steps.append(step | ({"name": f"step{index}"} if rng.random() < 0.4 else {}))
    return steps


def add_empty_ids(steps):
    return [("", step) for step in steps]


def generate_stored_steps(rng):
    steps = generate_steps(rng)
    return list(zip(match_step_ids(add_empty_ids(steps), [], 1), steps, strict=True))


def test_ids_are_unique_and_matching_is_idempotent_for_any_input():
    for rng in map(random.Random, SEEDS):
        stored_steps = generate_stored_steps(rng)
        choices = ["", "foreign", "not an id!", *(step_id for step_id, _ in stored_steps)]
        steps = generate_steps(rng)
        ids = match_step_ids([(rng.choice(choices), step) for step in steps], stored_steps, 2)
        assert len(set(ids) - {"", "not an id!"}) == len(steps)
        saved = list(zip(ids, steps, strict=True))
        assert match_step_ids(saved, saved, 3) == match_step_ids(add_empty_ids(steps), saved, 3) == ids


def test_a_step_with_its_id_keeps_it_through_any_edit():
    for rng in map(random.Random, SEEDS):
        stored_steps = generate_stored_steps(rng)
        edited = [
            (step_id, generate_steps(rng)[0])
            for step_id, _ in rng.sample(stored_steps, rng.randint(1, len(stored_steps)))
        ]
        assert match_step_ids(edited, stored_steps, 2) == [step_id for step_id, _ in edited]


@pytest.mark.parametrize("id_prefix", [None, "foreign"])
def test_reordered_steps_match_their_stored_options(id_prefix):
    for rng in map(random.Random, SEEDS):
        stored_steps = generate_stored_steps(rng)
        steps = [step for _, step in rng.sample(stored_steps, len(stored_steps))]
        submitted = [(f"{id_prefix}{index}" if id_prefix else "", step) for index, step in enumerate(steps)]
        assert [dict(stored_steps)[step_id] for step_id in match_step_ids(submitted, stored_steps, 2)] == steps


def test_one_edited_step_without_ids_keeps_all_ids():
    for rng in map(random.Random, SEEDS):
        stored_steps = list({repr(step | {"name": ""}): (id, step) for id, step in generate_stored_steps(rng)}.values())
        steps = [dict(step) for _, step in stored_steps]
        rng.choice(steps)[rng.choice(["name", "table", "rows"])] = "edited"
        ids = match_step_ids(add_empty_ids(steps), stored_steps, 2)
        assert set(ids) == set(dict(stored_steps))
        assert all(
            dict(stored_steps)[id] == step for id, step in zip(ids, steps, strict=True) if "edited" not in repr(step)
        )


def test_the_source_takes_precedence_over_the_order():
    stored_steps = [("a", {"type": "read", "table": "a"}), ("b", {"type": "read", "table": "b"})]
    steps = [{"type": "read", "table": table, "rows": 1} for table in "ba"]
    assert match_step_ids(add_empty_ids(steps), stored_steps, 2) == ["b", "a"]


def test_the_original_keeps_a_duplicated_id():
    original = ("a", {"type": "read", "table": "a"})
    copy_id, original_id = match_step_ids([("a", {"type": "read", "table": "b"}), original], [original], 2)
    assert original_id == "a" != copy_id
