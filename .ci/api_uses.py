"""Prints Rust that uses each documented item of some crates, given their rustdoc JSON (format 57).

The result compiles for as long as those items keep their paths, signatures, fields and traits.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FORMAT = 57
# Programs cannot name these traits on stable Rust.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq"}
# The tests reach these crates through others.
CRATE_PATHS = {"http": "hyper::http", "serde_core": "serde", "bytes": "hyper::body"}
CRATE_PATHS |= {"http_body": "hyper::body", "wasmtime_internal_core": "wasmtime"}


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Crate:
    """One crate's items. `public` maps the place of each definition to a path that users can write."""

    def __init__(self, path: Path, public: dict[str, str]) -> None:
        self.json: Json = json.loads(path.read_text())
        if self.json["format_version"] != FORMAT:
            sys.exit(f"{path} has rustdoc's format {self.json['format_version']}, and not {FORMAT}")
        self.public = public
        self.self_type = ""
        root = self.item(self.json["root"])
        self.items = list(self.walk(root, root["name"]))

    def item(self, number: int) -> Json:
        found: Json = self.json["index"][str(number)]
        return found

    def place(self, number: int) -> list[str]:
        found: list[str] = self.json["paths"][str(number)]["path"]
        return found

    def walk(self, module: Json, prefix: str) -> Iterator[tuple[str, int]]:
        for child in map(self.item, module["inner"]["module"]["items"]):
            use = child["inner"].get("use")
            path, number = f"{prefix}::{(use or child)['name']}", (use or child)["id"]
            if use and use["is_glob"]:
                yield from self.walk_glob(prefix, "::".join(self.place(number)))
            elif "module" in child["inner"]:
                yield from self.walk(child, path)
            else:
                self.public.setdefault("::".join(self.place(number)), path)
                yield path, number

    def walk_glob(self, prefix: str, source: str) -> Iterator[tuple[str, int]]:
        """The crate that defines a glob's items must have been read before."""
        for path in list(self.public.values()):
            if path.startswith(f"{source}::"):
                yield prefix + path.removeprefix(source), -1

    def path(self, path: Json) -> str:
        place = self.place(path["id"])
        crate, name = place[0], place[-1]
        if crate in ("std", "core", "alloc"):
            outside = f"std::{place[1]}::{name}"
        else:
            modules = [it for it in ("component", "net") if it in place]
            outside = "::".join([CRATE_PATHS.get(crate, crate), *modules, name])
        return self.public.get("::".join(place), outside) + self.arguments(path["args"])

    def arguments(self, arguments: Json | None) -> str:
        match arguments:
            case {"parenthesized": {"inputs": inputs, "output": output}}:
                return f"({', '.join(map(self.type, inputs))}){self.result(output)}"
            case {"angle_bracketed": {"args": given, "constraints": constraints}}:
                parts = [it.get("lifetime") or self.type(it["type"]) for it in given]
                for it in constraints:
                    if equality := it["binding"].get("equality"):
                        parts.append(f"{it['name']} = {self.type(equality['type'])}")
                    else:
                        parts.append(f"{it['name']}: {self.bounds(it['binding']['constraint'])}")
                return angled(parts)
        return ""

    def result(self, output: Json | None) -> str:
        return f" -> {self.type(output)}" if output else ""

    def type(self, ty: Json) -> str:
        match ty:
            case {"generic": "Self"}:
                return self.self_type
            case {"generic": str(name)} | {"primitive": str(name)}:
                return name
            case {"resolved_path": path}:
                return self.path(path)
            case {"borrowed_ref": {"lifetime": lifetime, "is_mutable": is_mutable, "type": inner}}:
                text = self.type(inner)
                text = f"({text})" if text.startswith(("dyn ", "impl ")) and " + " in text else text
                return f"&{lifetime + ' ' if lifetime else ''}{'mut ' if is_mutable else ''}{text}"
            case {"tuple": parts}:
                return f"({', '.join(map(self.type, parts))}{',' if len(parts) == 1 else ''})"
            case {"slice": inner}:
                return f"[{self.type(inner)}]"
            case {"array": {"type": inner, "len": length}}:
                return f"[{self.type(inner)}; {length}]"
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits, "lifetime": lifetime}}:
                parts = [self.path(it["trait"]) for it in traits]
                return "dyn " + " + ".join(parts + [lifetime] * bool(lifetime))
            case {"qualified_path": {"self_type": owner, "name": name}}:
                return f"{self.type(owner)}::{name}"
        raise ValueError(f"unknown kind of type: {ty}")

    def bounds(self, bounds: list[Json]) -> str:
        def bound(it: Json) -> str:
            match it:
                case {"trait_bound": {"trait": trait, "modifier": modifier}}:
                    return ("?" if modifier == "maybe" else "") + self.path(trait)
                case {"use": captured}:
                    return f"use<{', '.join(name for it in captured for name in it.values())}>"
            return str(it["outlives"])

        return " + ".join(map(bound, bounds))

    def generics(self, *lists: Json) -> tuple[str, str]:
        """The parameters, and the `where` clause."""
        names, clauses = [], []
        for generics in lists:
            for parameter in generics["params"]:
                ty = parameter["kind"].get("type", {})
                if not ty.get("is_synthetic"):
                    bounds = self.bounds(ty.get("bounds", []))
                    names.append(parameter["name"] + (f": {bounds}" if bounds else ""))
            for predicate in generics["where_predicates"]:
                it = predicate["bound_predicate"]
                clauses.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        names.sort(key=lambda name: not name.startswith("'"))
        return angled(names), f" where {', '.join(clauses)}" if clauses else ""

    def function(self, path: str, function: Json, *outer: Json) -> str:
        """A function with the same signature, which calls it."""
        parameters, clause = self.generics(*outer, function["generics"])
        inputs = [self.type(ty) for _, ty in function["sig"]["inputs"]]
        names = [f"a{position}" for position in range(len(inputs))]
        output = self.result(function["sig"]["output"])
        # Only a method's result can borrow from `self` without saying so.
        if function["sig"]["inputs"][:1] and function["sig"]["inputs"][0][0] == "self":
            if inputs[0].startswith("&") and not inputs[0].startswith("&'"):
                inputs[0] = "&'s " + inputs[0][1:]
                parameters = angled(["'s", *filter(None, [parameters[1:-1]])])
                output = output.replace("'_", "'s").replace("&'", "\0").replace("&", "&'s ")
                output = output.replace("\0", "&'")
        keyword, wait = ("async ", ".await") if function["header"]["is_async"] else ("", "")
        given = ", ".join(f"{name}: {ty}" for name, ty in zip(names, inputs))
        call = f"{path}({', '.join(names)}){wait}"
        return f"{keyword}fn f{parameters}({given}){output}{clause} {{ {call} }}"

    def pattern(self, path: str, item: Json, kind: Any) -> tuple[str, str]:
        """A pattern for a struct or a variant, and statements that check the types of its fields."""
        is_open = "non_exhaustive" in item["attrs"]
        fields: list[tuple[str, int]] = []
        match kind:
            case {"tuple": numbers}:
                is_open |= None in numbers
                fields = [(str(at), it) for at, it in enumerate(numbers) if it is not None]
            case {"plain": named} | {"struct": named}:
                is_open |= named["has_stripped_fields"]
                fields = [(self.item(it)["name"], it) for it in named["fields"]]
        names = [f"{name}: f{at}" for at, (name, _) in enumerate(fields)] + [".."] * is_open
        types = (self.type(self.item(it)["inner"]["struct_field"]) for _, it in fields)
        checks = "".join(f" let _: &{ty} = f{at};" for at, ty in enumerate(types))
        return f"{path} {{ {', '.join(names)} }}", checks

    def data(self, path: str, item: Json, inner: Json) -> Iterator[str]:
        parameters, _ = self.generics(inner["generics"])
        self.self_type = path + angled(it["name"] for it in inner["generics"]["params"])
        if "variants" in inner:
            variants = map(self.item, inner["variants"])
            arms = [self.pattern(f"{path}::{it['name']}", it, it["inner"]["variant"]["kind"]) for it in variants]
            arms += [("_", "")] * ("non_exhaustive" in item["attrs"] or inner["has_stripped_variants"])
        else:
            arms = [self.pattern(path, item, inner["kind"])]
        body = " ".join(f"{pattern} => {{{checks} }}" for pattern, checks in arms)
        yield f"fn f{parameters}(it: &{self.self_type}) {{ match it {{ {body} }} }}"

        own_bounds = ", ".join(it for it in parameters[1:-1].split(", ") if ":" in it)
        traits: dict[tuple[str, str, str], list[str]] = {}
        for block in (self.item(it)["inner"]["impl"] for it in inner["impls"]):
            if block["blanket_impl"] or block["is_negative"]:
                continue
            self.self_type = self.type(block["for"])
            if not block["trait"]:
                yield from self.members(block)
            elif self.place(block["trait"]["id"])[-1] not in UNSTABLE_TRAITS:
                parameters, clause = self.generics(block["generics"])
                # The block of an auto trait leaves out the bounds of the type itself.
                if own_bounds and block["is_synthetic"]:
                    clause += (", " if clause else " where ") + own_bounds
                key = (parameters, clause, self.self_type)
                traits.setdefault(key, []).append(self.path(block["trait"]))
        for (parameters, clause, ty), names in traits.items():
            yield f"fn f{parameters}(it: {ty}) -> impl {' + '.join(names)}{clause} {{ it }}"

    def members(self, block: Json) -> Iterator[str]:
        for member in map(self.item, block["items"]):
            path = f"<{self.self_type}>::{member['name']}"
            if function := member["inner"].get("function"):
                yield self.function(path, function, block["generics"])
            else:
                yield f"const C: {self.type(member['inner']['assoc_const']['type'])} = {path};"

    def trait(self, path: str, trait: Json) -> str:
        """An implementation, which has only the methods that it must."""
        self.self_type = "Self"
        methods = []
        for method in map(self.item, trait["items"]):
            function = method["inner"]["function"]
            if not function["has_body"]:
                inputs = ", ".join(f"{name}: {self.type(ty)}" for name, ty in function["sig"]["inputs"])
                output = self.result(function["sig"]["output"])
                methods.append(f"fn {method['name']}({inputs}){output} {{ unreachable!() }}")
        return f"struct S; impl {path} for S {{ {' '.join(methods)} }}"

    def uses(self) -> Iterator[str]:
        for path, number in self.items:
            item = self.json["index"].get(str(number), {"inner": {}})
            match item["inner"]:
                case {"function": function}:
                    yield self.function(path, function)
                case {"struct": inner} | {"enum": inner}:
                    yield from self.data(path, item, inner)
                case {"trait": trait}:
                    yield self.trait(path, trait)
                case _:
                    yield f"use {path};"


def main() -> None:
    public: dict[str, str] = {}
    for crate in [Crate(Path(path), public) for path in sys.argv[1:]]:
        for use in crate.uses():
            print(f"const _: () = {{ {use} }};")


if __name__ == "__main__":
    main()
