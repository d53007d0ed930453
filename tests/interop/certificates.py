"""A certificate authority that lasts for one run of the tests."""

from processes import output

NEW_CERTIFICATE = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-config", "/dev/null"]
NEW_CERTIFICATE += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


class Authority:
    def __init__(self, folder):
        self._folder = folder
        extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        self._key, self.certificate = self._make("authority", extensions)

    def issue(self, name):
        """The path of a PEM file with a key and a certificate, for a client or for loopback."""
        identity = self._folder / f"{name}.pem"
        if not identity.exists():
            extensions = ["subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1"]
            parts = self._make(name, extensions, "-CA", self.certificate, "-CAkey", self._key)
            identity.write_text("".join(part.read_text() for part in parts))
        return str(identity)

    def _make(self, name, extensions, *flags):
        key, certificate = self._folder / f"{name}.key", self._folder / f"{name}.crt"
        command = [*NEW_CERTIFICATE, "-subj", f"/CN={name}", "-keyout", key, "-out", certificate]
        for extension in extensions:
            command += ["-addext", extension]
        output([*command, *flags])
        return key, certificate
