"""Reports whether anything answers where a lost node used to."""

from ..module_utils.system import Json, is_listening, serve

OPTIONS = {
    "address": {"type": "str", "required": True},
    "port": {"type": "int", "required": True},
}


def probe(arguments: Json, _check_mode: bool) -> Json:
    return {"answers": is_listening(arguments["address"], arguments["port"])}


if __name__ == "__main__":
    serve(OPTIONS, probe, check_mode=True)
