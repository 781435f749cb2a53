"""Asks the running example one question, and prints the answer as it streams in."""

import argparse
import json
import sys
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("user", help="analyst, engineer, intern, helpdesk-bot or buyer")
parser.add_argument("question")
parser.add_argument("--conversation", help="any name; questions under one name share their history")
parser.add_argument("--link", dest="links", action="append", default=[], help="a sharing link's secret")
parser.add_argument("--on-behalf-of", help="the person for whom a service account asks")
parser.add_argument("--port", type=int, default=8000)
body = vars(parser.parse_args())

headers = {"Authorization": f"Bearer key-{body.pop('user')}", "Content-Type": "application/json"}
url = f"http://127.0.0.1:{body.pop('port')}/ask"
try:
    with build_opener(ProxyHandler({})).open(Request(url, json.dumps(body).encode(), headers)) as response:
        for event in (json.loads(line.removeprefix(b"data:")) for line in response if line.startswith(b"data:")):
            print(event["text"] if "text" in event else f"\ncited: {', '.join(event['cited'])}\n", end="", flush=True)
        print("trace:", response.headers["X-Trace-Id"])
except HTTPError as error:
    sys.exit(f"{error.code}: {error.read().decode()}")
except URLError:
    sys.exit(f"Nothing answers at {url}. Start the example with `make example`.")
