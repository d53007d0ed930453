"""A pod's template, turned into a folder, arguments and an environment."""

import re

import pytest

from servers import Broker


class Pod:
    """Does a kubelet's work in a folder: it mounts the volumes, and fills in the environment."""

    def __init__(self, template, root, secrets, fields=None):
        """`fields` has the values of the pod's own fields, by their paths."""
        [self.container] = template["spec"]["containers"]
        self._root, self._secrets = root, secrets
        self._fields = {"metadata.namespace": "tidelog"} | (fields or {})
        self._mounts = {it["name"]: it["mountPath"] for it in self.container["volumeMounts"]}
        for path in self._mounts.values():
            (root / path[1:]).mkdir(parents=True, exist_ok=True)
        for volume in template["spec"]["volumes"]:
            if "secret" in volume:
                self._mount(volume["secret"], root / self._mounts[volume["name"]][1:])
        self.env = {}
        for variable in self.container["env"]:
            self.env[variable["name"]] = self._value(variable)
        self.args = [self._place(it) for it in self.container["args"]]

    def _mount(self, source, folder):
        name = source["secretName"]
        secret = self._secrets.get(name, {}) if source.get("optional") else self._secrets[name]
        for file in folder.iterdir():
            file.unlink()
        for item in source.get("items") or [{"key": key, "path": key} for key in secret]:
            (folder / item["path"]).write_text(secret[item["key"]])

    def _value(self, variable):
        match variable:
            case {"value": value}:
                return self._place(re.sub(r"\$\((\w+)\)", lambda it: self.env[it[1]], value))
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._secrets[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                return self._fields[path]
        pytest.fail(f"cannot fill in {variable}")

    def _place(self, value):
        if not value.startswith("/"):
            return value
        assert any(f"{value}/".startswith(f"{it}/") for it in self._mounts.values()), value
        return f"{self._root}{value}"

    def listener(self, port_name):
        """The one that the environment puts on this port."""
        [port] = [it["containerPort"] for it in self.container["ports"] if it["name"] == port_name]
        [variable] = [name for name, value in self.env.items() if value == f"0.0.0.0:{port}"]
        return re.fullmatch(r"TIDELOG_(\w+)_LISTEN", variable)[1].lower()

    def serve(self, binary, tls):
        moved = {f"TIDELOG_{it}_LISTEN": "127.0.0.1:0" for it in ("GRPC", "KAFKA", "HTTP")}
        return Broker([binary, *self.args], self._root, self.env | moved, tls / "ca.crt")
