"""A certificate authority, by the `openssl` command."""

import shlex
import ssl
import subprocess
from pathlib import Path

from harness.network import make_certificates

EC = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1"


class Authority:
    """Its folder has ca.pem, and localhost.pem for servers."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        make_certificates(folder)
        self.folder, self.pem = folder, folder / "ca.pem"

    def openssl(self, line: str) -> None:
        subprocess.run(["openssl", *shlex.split(line)], cwd=self.folder, check=True, capture_output=True)

    def issue(self, name: str, subject: str, *extensions: str, key: str = EC, by: str = "ca") -> Path:
        """Gives the certificate's file. Its key is beside it."""
        if not any(it.startswith("basicConstraints") for it in extensions):
            extensions = (*extensions, "basicConstraints=CA:FALSE")
        added = " ".join(f"-addext {shlex.quote(it)}" for it in extensions)
        files = f"-keyout {name}.key -out {name}.pem -CA {by}.pem -CAkey {by}.key"
        self.openssl(f"req -x509 -days 2 -nodes -utf8 {key} -subj {shlex.quote(subject)} {files} {added}")
        return self.folder / f"{name}.pem"

    def issue_version_1(self, name: str) -> Path:
        """As many old guides do it."""
        self.openssl(f"req -nodes {EC} -subj /CN={name} -keyout {name}.key -out {name}.csr")
        self.openssl(f"x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -out {name}.pem")
        return self.folder / f"{name}.pem"

    def client_context(self, certificate: Path | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.pem)
        if certificate:
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        return context
