"""Point reads with psycopg. See programLoad for the protocol."""

import random
import sys
import threading
import time

import psycopg

url, clients, query, keys = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
query = query.replace("$1", "%s")
stop = threading.Event()
samples, failures = [], []


def read(conn):
    try:
        while not stop.is_set():
            key = random.randint(1, keys)
            start = time.time_ns()
            row = conn.execute(query, (key,)).fetchone()
            end = time.time_ns()
            if row[0] != key:
                raise RuntimeError(f"asked for {key}, got {row[0]}")
            samples.append((end // 1000, (end - start) // 1000))
    except Exception as error:
        failures.append(error)


connections = [psycopg.connect(url, autocommit=True) for _ in range(clients)]
threads = [threading.Thread(target=read, args=(conn,)) for conn in connections]
for thread in threads:
    thread.start()
print("ready", flush=True)
sys.stdin.read()
stop.set()
for thread in threads:
    thread.join()
if failures:
    raise failures[0]
sys.stdout.writelines(f"{end} {latency}\n" for end, latency in samples)
