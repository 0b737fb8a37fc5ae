"""Checks asyncpg against a server or proxy. Usage: check_asyncpg.py URL CLIENTS"""

import asyncio
import io
import sys

import asyncpg

URL, CROWD = sys.argv[1], int(sys.argv[2])


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


async def failure(awaitable):
    try:
        await awaitable
    except asyncpg.PostgresError as error:
        return error
    raise AssertionError("no error")


async def check_pool_and_settings(conn, other):
    """The driver's pool resets each connection it takes back, to its start-up settings."""
    settings = {"application_name": "pooled", "work_mem": "7MB"}

    async def work(pool, client):
        for n in range(20):
            async with pool.acquire() as pooled:
                equal(await pooled.fetchval("SHOW work_mem"), "7MB")
                await pooled.execute(f"SET work_mem = '{client + 10}MB'")
                row = await pooled.fetchrow("SELECT $1::int, current_setting('work_mem')", n)
                equal(tuple(row), (n, f"{client + 10}MB"))

    async with asyncpg.create_pool(URL, min_size=CROWD, max_size=CROWD, server_settings=settings) as pool:
        await asyncio.gather(*(work(pool, client) for client in range(CROWD)))


async def check_prepared_statements(conn, other):
    await conn.execute("CREATE TYPE pair AS (n int, words text[]); CREATE TABLE changing AS SELECT 1 AS a")
    # An unknown type makes the driver query the catalog between Parse and Bind.
    statement = await conn.prepare("SELECT $1::pair")
    equal(tuple(await statement.fetchval((1, ["a", "é"]))), (1, ["a", "é"]))

    equal(len(await conn.fetchrow("SELECT * FROM changing")), 1)
    await other.execute("ALTER TABLE changing ADD b int")
    equal(len(await conn.fetchrow("SELECT * FROM changing")), 2)


async def check_unnamed_statements(conn, other):
    async def work(client):
        uncached = await asyncpg.connect(URL, statement_cache_size=0)
        for n in range(50):
            equal(await uncached.fetchval(f"SELECT $1::int + {client}", n), n + client)
        await uncached.close()

    await asyncio.gather(*map(work, range(CROWD)))


async def check_transactions_and_portals(conn, other):
    await conn.execute("CREATE TABLE ledger (id int PRIMARY KEY)")

    async def insert_in_savepoint():
        async with conn.transaction():
            await conn.execute("INSERT INTO ledger VALUES ($1)", 1)

    async with conn.transaction(isolation="repeatable_read"):
        await insert_in_savepoint()
        equal((await failure(insert_in_savepoint())).constraint_name, "ledger_pkey")
        equal(await other.fetchval("SELECT count(*) FROM ledger"), 0)
        up = await conn.cursor("SELECT generate_series(1, $1)", 100)
        down = await conn.cursor("SELECT generate_series($1, 1, -1)", 100)
        for _ in range(10):
            equal([a[0] + b[0] for a, b in zip(await up.fetch(10), await down.fetch(10))], [101] * 10)
    equal(await other.fetchval("SELECT count(*) FROM ledger"), 1)


async def check_executemany(conn, other):
    insert = "INSERT INTO batched VALUES ($1, $2)"
    await conn.execute("CREATE TABLE batched (id int PRIMARY KEY, filler text)")
    await conn.executemany(insert, [(n, "x" * 500) for n in range(3000)])
    error = await failure(conn.executemany(insert, [(n, "y" * 500) for n in range(-3000, 3000)]))
    equal(error.sqlstate, "23505")
    equal(await conn.fetchval("SELECT count(*) FROM batched"), 3000)


async def check_copy(conn, other):
    await conn.execute("CREATE TABLE copied (id int, word text)")
    equal(await conn.copy_records_to_table("copied", records=[(n, "é") for n in range(20000)]), "COPY 20000")
    output = io.BytesIO()
    await other.copy_from_query("SELECT * FROM copied WHERE id >= $1 ORDER BY id", 0, output=output)
    assert output.getvalue().decode() == "".join(f"{n}\té\n" for n in range(20000))


async def check_listen(conn, other):
    payloads = asyncio.Queue()
    await conn.add_listener("news", lambda _conn, _pid, _channel, payload: payloads.put_nowait(payload))
    for word in ("one", "two"):
        await other.execute("SELECT pg_notify('news', $1)", word)
        equal(await payloads.get(), word)


async def check_cancel(conn, other):
    sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    sleeping = asyncio.create_task(conn.fetch("SELECT pg_sleep(600)"))
    while not await other.fetchval(sleepers):
        await asyncio.sleep(0.005)
    sleeping.cancel()
    await asyncio.wait([sleeping])
    # The driver sends this only once the server has ended the other statement.
    equal(await conn.fetchval("SELECT 1"), 1)


async def check_errors(conn, other):
    error = await failure(conn.fetch("SELECT 1 FROM missing"))
    equal((error.sqlstate, error.position), ("42P01", "15"))
    equal((await failure(asyncpg.connect(URL, password="wrong"))).sqlstate, "28P01")
    equal((await failure(asyncpg.connect(URL, database="missing"))).sqlstate, "3D000")


async def main():
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            print(name, flush=True)
            conn, other = await asyncpg.connect(URL), await asyncpg.connect(URL)
            await check(conn, other)
            await asyncio.gather(conn.close(), other.close())
    print("passed")


asyncio.run(main())
