// Checks node-postgres against a server or proxy. Usage: check_pg.js URL CLIENTS
'use strict';

const assert = require('node:assert/strict');
const { once } = require('node:events');
const { Readable } = require('node:stream');
const { text } = require('node:stream/consumers');
const { pipeline } = require('node:stream/promises');
const { setTimeout: sleep } = require('node:timers/promises');
const { Client, Pool, Query } = require('pg');
const copy = require('pg-copy-streams');
const Cursor = require('pg-cursor');

const [connectionString, crowd] = [process.argv[2], Number(process.argv[3])];
const range = (n) => [...Array(n).keys()];

async function connect(options) {
  const client = new Client({ connectionString, ...options });
  await client.connect();
  return client;
}

async function value(client, sql, ...values) {
  return (await client.query({ text: sql, values, rowMode: 'array' })).rows[0][0];
}

const checks = {
  async settings() {
    const clients = await Promise.all(range(crowd).map((i) => connect({ statement_timeout: 100001 + i })));
    await Promise.all(clients.map((client, i) => client.query(`SET search_path = tenant${i}, "Mixed Case"`)));
    for (const [i, client] of clients.entries()) {
      assert.equal(await value(client, 'SHOW statement_timeout'), `${100001 + i}ms`);
      assert.equal(await value(client, 'SHOW search_path'), `tenant${i}, "Mixed Case"`);
      await client.end();
    }
  },

  // Each client gives the same name to a different statement.
  async namedStatements() {
    await Promise.all(range(crowd).map(async (i) => {
      const client = await connect();
      for (const n of range(100)) {
        const { rows } = await client.query({ name: 'sum', text: `SELECT $1::int + ${i} AS sum`, values: [n] });
        assert.deepEqual(rows, [{ sum: n + i }]);
      }
      await client.end();
    }));
  },

  async transactionsFromAPool(client) {
    await client.query('CREATE TABLE counter AS SELECT 0 AS n');
    const pool = new Pool({ connectionString, max: crowd });
    await Promise.all(range(100).map(async (i) => {
      const pooled = await pool.connect();
      await pooled.query('BEGIN');
      const n = await value(pooled, 'SELECT n FROM counter FOR UPDATE');
      await pooled.query('UPDATE counter SET n = $1', [n + 1]);
      await pooled.query(i % 4 === 0 ? 'ROLLBACK' : 'COMMIT');
      pooled.release();
    }));
    await pool.end();
    assert.equal(await value(client, 'SELECT n FROM counter'), 75);
  },

  // The portal stays suspended outside a transaction, between Flush messages.
  async cursor(client, other) {
    const cursor = client.query(new Cursor('SELECT generate_series(1, $1::int) AS n', [100]));
    for (const page of range(5)) {
      assert.equal((await cursor.read(10))[0].n, page * 10 + 1);
      assert.equal(await value(other, 'SELECT $1::int', page), page);
    }
    await cursor.close();
    assert.equal(await value(client, 'SELECT 1'), 1);
  },

  async copyStreams(client) {
    const lines = range(20000).map((n) => `${n}\tnaïve\n`);
    await client.query('CREATE TABLE copied (id int, word text)');
    await pipeline(Readable.from(lines), client.query(copy.from('COPY copied FROM STDIN')));
    assert.ok(await text(client.query(copy.to('COPY copied TO STDOUT'))) === lines.join(''));
  },

  async largeValues(client) {
    const bytes = Buffer.alloc(8 << 20, 'seventeen letters');
    assert.ok(bytes.equals(await value(client, 'SELECT $1::bytea', bytes)));
  },

  async listen(client, other) {
    await client.query('LISTEN news');
    const [[notification]] = await Promise.all([once(client, 'notification'), other.query("NOTIFY news, 'extra'")]);
    assert.equal(notification.payload, 'extra');
  },

  async cancel(client, other) {
    const sleepers = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    const query = client.query(new Query('SELECT pg_sleep(600)'));
    const failed = once(query, 'error');
    while (!await value(other, sleepers)) await sleep(5);
    new Client({ connectionString }).cancel(client, query);
    assert.equal((await failed)[0].code, '57014');
    assert.equal(await value(client, 'SELECT 1'), 1);
  },

  async errors(client) {
    await assert.rejects(client.query('SELECT $1::int FROM missing', [1]), { code: '42P01', position: '21' });
    await assert.rejects(client.query('SELECT $1::int', ['one']), { code: '22P02' });
    await assert.rejects(client.query('CREATE TABLE undone (); SELECT 1 / 0'), { code: '22012' });
    assert.equal(await value(client, "SELECT to_regclass('undone')"), null);
    assert.deepEqual((await client.query('')).rows, []);
  },
};

(async () => {
  for (const [name, check] of Object.entries(checks)) {
    console.log(name);
    const clients = [await connect(), await connect()];
    await check(...clients);
    await Promise.all(clients.map((client) => client.end()));
  }
  console.log('passed');
})();
