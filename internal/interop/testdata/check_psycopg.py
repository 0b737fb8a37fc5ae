"""Checks psycopg against a server or proxy. Usage: check_psycopg.py URL CLIENTS"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
from psycopg import errors

URL, CROWD = sys.argv[1], int(sys.argv[2])


def connect(**options):
    return psycopg.connect(URL, **{"autocommit": True, **options})


def value(conn, query, *args, **options):
    return conn.execute(query, args or None, **options).fetchone()[0]


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


@contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


def check_settings():
    with ExitStack() as stack:
        conns = [stack.enter_context(connect(options=f"-c work_mem={i + 1}MB")) for i in range(CROWD)]
        for i, conn in enumerate(conns):
            conn.execute("SELECT set_config('app.tenant', %s, false)", (str(i),))
            conn.execute(f"SET TIME ZONE {i}")
        for i, conn in enumerate(conns):
            equal(value(conn, "SHOW work_mem"), f"{i + 1}MB")
            equal(value(conn, "SHOW app.tenant"), str(i))
            equal(value(conn, "SELECT to_timestamp(0)::text"), f"1970-01-01 {i:02}:00:00+{i:02}")
    with connect(client_encoding="LATIN9") as conn:
        equal(value(conn, "SELECT ascii('€')"), ord("€"))


def check_prepared_statements():
    def work(client):
        with connect(prepare_threshold=1) as conn:
            conn.prepared_max = 3  # so that statements are closed all the time
            for n in range(150):
                equal(value(conn, f"SELECT %s::int + {n // 10 % 5}", client, binary=n % 2 == 0), client + n // 10 % 5)

    with ThreadPoolExecutor(CROWD) as threads:
        list(threads.map(work, range(CROWD)))


def check_transactions():
    with connect(autocommit=False) as conn, connect() as other:
        other.execute("CREATE TABLE ledger (id int PRIMARY KEY)")
        conn.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        conn.execute("INSERT INTO ledger VALUES (%s)", (1,), prepare=True)
        equal(value(conn, "SHOW transaction_isolation"), "serializable")
        with raises(errors.UniqueViolation), conn.transaction():
            conn.execute("INSERT INTO ledger VALUES (%s)", (1,), prepare=True)
        equal(value(other, "SELECT count(*) FROM ledger"), 0)
        conn.commit()
        equal(value(other, "SELECT count(*) FROM ledger"), 1)

        with raises(errors.DivisionByZero):
            conn.execute("SELECT 1 / 0")
        equal(conn.info.transaction_status, psycopg.pq.TransactionStatus.INERROR)
        with raises(errors.InFailedSqlTransaction):
            conn.execute("SELECT 1")
        conn.rollback()  # The driver follows this with DEALLOCATE ALL.
        conn.execute("INSERT INTO ledger VALUES (%s)", (2,), prepare=True)


def check_pipeline():
    with connect() as conn:
        conn.execute("CREATE TABLE piped (id int PRIMARY KEY)")
        conn.cursor().executemany("INSERT INTO piped VALUES (%s)", [(n,) for n in range(2000)])
        with conn.pipeline():
            # Fetching sends a Flush, and no Sync.
            equal(value(conn, "SELECT count(*) FROM piped"), 2000)
        with raises(errors.UniqueViolation), conn.pipeline():
            for n in (-1, 0, -2):
                conn.execute("INSERT INTO piped VALUES (%s)", (n,))
        equal(value(conn, "SELECT min(id) FROM piped"), 0)


def check_copy():
    rows = [(n, f"naïve\t{n}") for n in range(20000)]
    with connect() as conn, conn.cursor() as cursor:
        conn.execute("CREATE TABLE copied (id int, word text)")
        with cursor.copy("COPY copied FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        with raises(KeyError), cursor.copy("COPY copied FROM STDIN") as copy:
            copy.write_row((-1, "abandoned"))
            raise KeyError
        with cursor.copy("COPY (SELECT * FROM copied ORDER BY id) TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(["int4", "text"])
            assert list(copy.rows()) == rows


def check_session_state():
    with connect() as conn, connect() as other:
        with conn.cursor("held", withhold=True) as cursor:
            cursor.execute("SELECT generate_series(1, 250)")
            equal(sum(n for n, in cursor), 31375)
        conn.execute("SELECT pg_advisory_lock(%s)", (7,))
        equal(value(other, "SELECT pg_try_advisory_lock(7)"), False)
        equal(value(conn, "SELECT pg_advisory_unlock(7)"), True)
        equal(value(other, "SELECT pg_try_advisory_lock(7)"), True)


def check_listen_and_notices():
    with connect() as conn, connect() as other:
        conn.execute("LISTEN news")
        notices = []
        other.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        other.execute("DROP TABLE IF EXISTS missing; NOTIFY news, 'extra'")
        equal([n.payload for n in conn.notifies(timeout=60, stop_after=1)], ["extra"])
        equal(notices, ['table "missing" does not exist, skipping'])


def check_cancel():
    sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    # The newest protocol that both sides speak: 3.2 has longer cancel keys.
    for protocol in ("3.0", "latest"):
        with connect(max_protocol_version=protocol) as conn, connect() as other, ThreadPoolExecutor(1) as threads:
            sleeping = threads.submit(conn.execute, "SELECT pg_sleep(600)")
            while not value(other, sleepers):
                time.sleep(0.005)
            conn.cancel_safe()
            with raises(errors.QueryCanceled):
                sleeping.result()
            equal(value(conn, "SELECT 1"), 1)


def check_wrong_password():
    with raises(psycopg.OperationalError):
        connect(password="wrong")


for name, check in list(globals().items()):
    if name.startswith("check_"):
        print(name, flush=True)
        check()
print("passed")
