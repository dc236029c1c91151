"""Certificates that are made when they are needed, with the openssl program."""

import collections
import ssl

from rig.network import HERE

ELLIPTIC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)


class Identity(collections.namedtuple("Identity", "cert key")):
    @property
    def settings(self):
        return {"tls_cert_file": self.cert, "tls_key_file": self.key}

    @property
    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text())


def make_identity(folder, name, issuer=None, kind=ELLIPTIC, is_authority=False, addresses=()):
    """A key and its certificate, for `name` and `addresses`; a root's if there is no issuer."""
    made = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    authority = "TRUE" if is_authority or not issuer else "FALSE"
    HERE.run("openssl", "req", "-x509", "-config", "/dev/null", "-newkey", *kind, "-noenc",
             "-subj", f"/CN={name}", "-days", 2, "-keyout", made.key, "-out", made.cert,
             "-addext", f"basicConstraints=critical,CA:{authority}",
             *(("-addext", "keyUsage=critical,keyCertSign,digitalSignature")
               if authority == "TRUE" else ()),
             "-addext", ",IP:".join([f"subjectAltName=DNS:{name}", *addresses]),
             *(("-CA", issuer.cert, "-CAkey", issuer.key) if issuer else ()))
    return made
