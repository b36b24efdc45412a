"""Unpacks a source package of PyPI without running it. Usage: fetch_sdist.py NAME VERSION FOLDER"""

import hashlib
import io
import os
import re
import sys
import tarfile
import urllib.parse
import urllib.request


def main(name: str, version: str, folder: str) -> None:
    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
    page_url = f"{index}/{name}/"
    with urllib.request.urlopen(page_url) as response:
        page = response.read().decode()
    file_name = re.escape(f"{name}-{version}.tar.gz")
    link = re.search(rf'href="([^"]*{file_name})#sha256=(\w+)"', page)
    if link is None:
        sys.exit(f"error: the index has no source package of {name} {version}")
    with urllib.request.urlopen(urllib.parse.urljoin(page_url, link[1])) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != link[2]:
        sys.exit(f"error: the download of {name} {version} is damaged")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(folder, filter="data")


if __name__ == "__main__":
    main(*sys.argv[1:])
