"""A script that prints the commands and parameters of `python -m PACKAGE` as JSON, using only Click's interface."""

import json
import runpy
import sys

import click


def describe_parameter(parameter):
    info = parameter.to_info_dict()
    properties = ["required" if parameter.required else "optional"]
    properties.append("flag" if info.get("is_flag") else f"nargs={parameter.nargs}")
    properties += ["repeatable"] * parameter.multiple
    properties += [f"={choice}" for choice in info["type"].get("choices", ())]
    if isinstance(info["default"], str | int | float) and info["default"] is not False:
        properties.append(f"default={info['default']}")
    return properties


def describe_commands(command, path):
    context = click.Context(command)
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    fields = {f"argument {number}": describe_parameter(argument) for number, argument in enumerate(arguments, 1)}
    for option in command.params:
        if isinstance(option, click.Option):
            fields |= dict.fromkeys([*option.opts, *option.secondary_opts], describe_parameter(option))
    fields["(required count)"] = [str(sum(parameter.required for parameter in command.params))]
    yield path, fields
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from describe_commands(command.get_command(context, name), f"{path} {name}")


def print_commands(root_command, *arguments, **options):
    print(json.dumps(dict(describe_commands(root_command, "pipebeat"))))


if __name__ == "__main__":
    click.Command.main = print_commands
    runpy.run_module(sys.argv[1], run_name="__main__")
