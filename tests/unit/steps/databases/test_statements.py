import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.connectors.databases.statements import has_implicit_commit, parse_query, parse_script
from pipelines.errors import StepError

dialects = st.sampled_from(["postgresql", "mysql", "sqlite"])
texts = st.lists(st.sampled_from([";", "''", '"', "--", "/*", "*/", "\n", " COMMIT ", "$$", "#", "`"])).map("".join)


@given(dialects, texts)
def test_quoted_text_never_ends_a_statement(dialect, text):
    query = f"SELECT '{text}'"
    assert parse_query(f"{query} ; -- it's done;", dialect) == query
    assert parse_script(f"BEGIN;{query}; /* ; */ COMMIT;", dialect) == f"{query};"


@given(dialects, texts, st.sampled_from(["COMMIT", "rollback", "End", "start  transaction", "BEGIN"]))
def test_a_script_cannot_end_its_own_transaction(dialect, text, statement):
    with pytest.raises(StepError, match="one transaction"):
        parse_script(f"SELECT '{text}'; -- now\n{statement}; SELECT 1", dialect)


@pytest.mark.parametrize(
    "sql",
    ["SAVEPOINT a; ROLLBACK TO a", "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END", "SELECT 1 AS commit"],
)
def test_statements_that_keep_the_transaction_open_are_unchanged(sql):
    assert parse_script(sql, "sqlite") == sql


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE a",
        "create table b (id int)",
        "DROP TABLE a",
        "ALTER TABLE a ADD b int",
        "RENAME TABLE a TO b",
        "LOCK TABLES a WRITE",
        "ANALYZE NO_WRITE_TO_BINLOG TABLE a",
        "SET autocommit=1",
        "SET @a = 1, @@session.autocommit := ON",
        "/*!40000 ALTER TABLE a DISABLE KEYS */",
        "SET STATEMENT max_statement_time = 1 FOR TRUNCATE a",
        "CREATE DEFINER = me PROCEDURE p() BEGIN IF 1 THEN SELECT CASE 1 WHEN 1 THEN 2 END; END IF; DROP TABLE a; END",
    ],
)
def test_an_implicit_commit_in_mysql_must_be_alone_or_allowed(statement):
    script = f"{statement}; -- reload\nINSERT INTO a VALUES (1)"
    assert has_implicit_commit(script, "mysql")
    assert parse_script(f"{statement}; # done", "mysql").startswith(statement)
    assert parse_script(script, "mysql", allow_implicit_commits=True) == script
    with pytest.raises(StepError, match=r"line 1 .*allow_implicit_commits"):
        parse_script(script, "mysql")


@pytest.mark.parametrize(
    ("dialect", "statement", "may_commit"),
    [
        ("mysql", "CREATE TEMPORARY TABLE b (id int); DROP TEMPORARY TABLE b", False),
        ("mysql", "UPDATE a SET autocommit = truncate(1.5, 0), note = '; DROP TABLE a'", False),
        ("mysql", "SET @autocommit = 1", False),
        ("mysql", "CALL p()", True),
        ("mysql", "PREPARE s FROM @text; EXECUTE s; DROP PREPARE s", True),
        ("postgresql", "TRUNCATE a; CALL p()", False),
        ("sqlite", "DROP TABLE a", False),
    ],
)
def test_other_statements_are_accepted_in_a_script(dialect, statement, may_commit):
    script = f"DELETE FROM a; {statement}"
    assert parse_script(script, dialect) == script
    assert has_implicit_commit(script, dialect) is may_commit
