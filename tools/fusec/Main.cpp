// The command line of `fusec`, and its exit status: 0 done, 1 bad model, input or result, 2 bad
// usage.
#include "include/fusec/fusec.h"
#include "tools/fusec/Commands.h"
#include "tools/fusec/Files.h"

#include "llvm/ADT/StringRef.h"

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include <csignal>
#include <iostream>
#include <sstream>

namespace fusec {
namespace {

/// Passes a flag's value on to the C API as the option `key`.
CLI::Option *forward(CLI::App &command, const std::string &flag,
                     std::map<std::string, std::string> &options, const std::string &key,
                     const std::string &help) {
  return command.add_option_function<std::string>(
      flag, [&options, key](const std::string &value) { options[key] = value; }, help);
}

/// A flag that may be repeated, with one value each time.
void addPairs(CLI::App &command, const std::string &flag, std::vector<std::string> &pairs,
              const std::string &form, bool (*isValid)(llvm::StringRef), const std::string &help) {
  command.add_option(flag, pairs, help)
      ->take_all()
      ->type_name(form)
      ->allow_extra_args(false)
      ->check([=](const std::string &pair) {
        return isValid(pair) ? "" : fmt::format("expected {}, got '{}'", form, pair);
      });
}

/// A flag that takes a file, or without one prints in place of the report.
void addForm(CLI::App &command, Arguments &arguments, const std::string &key,
             const std::string &help) {
  command
      .add_option_function<std::string>(
          "--" + key,
          [&arguments, key](const std::string &path) {
            arguments.reportOptions[key] = path.empty() ? "-" : path;
          },
          help)
      ->expected(0, 1)
      ->type_name("[FILE]");
}

void addPictures(CLI::App &command, Arguments &arguments) {
  addForm(command, arguments, "html", "Write a web page of the kernels");
  addForm(command, arguments, "dot", "Write the kernels as a graph for Graphviz");
}

bool namesValues(llvm::StringRef pair) { return pair.contains('='); }

bool namesFile(llvm::StringRef pair) {
  return pair.drop_back(!pair.empty()).contains('=') || pair.ends_with_insensitive(".npz");
}

bool namesSize(llvm::StringRef pair) {
  int64_t size = 0;
  return !pair.rsplit('=').second.getAsInteger(10, size) && size >= 0;
}

CLI::App &addCommand(CLI::App &app, Arguments &arguments, const std::string &name,
                     const std::string &help) {
  CLI::App &command = *app.add_subcommand(name, help);
  command.callback([&arguments, name] { arguments.command = name; });
  command.add_option("MODEL", arguments.model, "An .onnx, .mlir or .mlirbc file")
      ->type_name("")
      ->required();
  addPairs(command, "--input", arguments.inputs, "NAME=FILE.npy", namesFile,
           "An input, by name or position, or FILE.npz for several; the others are random");
  addPairs(command, "--dim", arguments.dims, "NAME=N", namesSize, "The value of a symbolic size");
  addPairs(command, "--assume", arguments.assumed, "NAME=VALUES", namesValues,
           "The values of a small input, such as true or 2,3");
  command
      .add_option_function<std::string>(
          "--seed",
          [&arguments](const std::string &seed) {
            arguments.inputOptions["seed"] = arguments.compileOptions["seed"] = seed;
          },
          "The seed of random inputs (0), and of the model's random ops (a new one)")
      ->type_name("N");

  auto &options = arguments.compileOptions;
  forward(command, "--target", options, "target",
          "Where the model runs: cpu (the default), cuda, cuda-sim or opencl")
      ->type_name("NAME");
  forward(command, "--device", options, "device", "Which of the target's devices (0)")
      ->type_name("N");
  forward(command, "--arch", options, "arch", "For CUDA, such as sm_90 (that of the device)")
      ->type_name("NAME");
  forward(command, "--cpu", options, "cpu",
          "The level to compile for: native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64, "
          "then any extensions, as in x86-64-v4+avx512vnni")
      ->type_name("NAME");
  forward(command, "--precision", options, "precision",
          "What f32 matmuls and convolutions round their operands to: f32 (the default) or bf16")
      ->type_name("TYPE");
  forward(command, "--threads", options, "threads", "The most threads to use (every usable core)")
      ->type_name("N");
  command.add_flag_callback(
      "--no-fuse", [&options] { options["fuse"] = "false"; }, "Make each op a kernel of its own");
  command
      .add_option_function<std::vector<std::string>>(
          "--disable",
          [&options](const std::vector<std::string> &names) {
            options["disable"] = fmt::format("{}", fmt::join(names, ","));
          },
          "Switch off a kind of fusion, op:NAME or merge:N-M")
      ->take_all()
      ->allow_extra_args(false)
      ->type_name("WHAT");
  command
      .add_option_function<std::vector<std::string>>(
          "--tie",
          [&options](const std::vector<std::string> &pairs) {
            for (llvm::StringRef pair : pairs)
              options["tie." + pair.rsplit('=').first.str()] = pair.rsplit('=').second;
          },
          "Append an output to an input in place, as in 'present.*=past_key_values.*'")
      ->take_all()
      ->allow_extra_args(false)
      ->type_name("OUTPUT=INPUT")
      ->check([](const std::string &pair) {
        return namesValues(pair) ? "" : fmt::format("expected OUTPUT=INPUT, got '{}'", pair);
      });
  command.add_flag_callback(
      "--no-halide", [&options] { options["halide"] = "false"; }, "Form no stencil kernels");
  command.add_flag_callback(
      "--no-cache", [&options] { options["cache"] = "false"; }, "Do not use the disk cache");
  forward(command, "--save-graphs", options, "save_graphs", "Write the IR after each step")
      ->type_name("DIR");
  command.add_flag("--json", arguments.json, "Print one JSON object");
  return command;
}

void addCommands(CLI::App &app, Arguments &arguments) {
  CLI::App &run =
      addCommand(app, arguments, "run", "Run a model, or an artifact that `compile` wrote");
  run.add_option("-o,--output", arguments.output, "Write the outputs as 0.npy, 1.npy, ...")
      ->type_name("DIR");
  run.add_flag("--print", arguments.print, "Print every value of the outputs");
  run.add_option("--check-corruption", arguments.checkedShare,
                 "Run this share of the launches twice, and compare the bits")
      ->type_name("SHARE");

  CLI::App &bench = addCommand(app, arguments, "bench", "Time each kernel, fused beside unfused");
  forward(bench, "--seconds", arguments.reportOptions, "seconds",
          "The time to spend on each measurement (0.5)")
      ->type_name("S");
  addPictures(bench, arguments);
  addForm(bench, arguments, "trace", "Write a trace for Perfetto");

  addPictures(
      addCommand(app, arguments, "explain", "Show the kernels, and why each boundary is there"),
      arguments);

  CLI::App &verify =
      addCommand(app, arguments, "verify",
                 "Compare with the reference interpreter, and find what is at fault");
  forward(verify, "--reproducer", arguments.reportOptions, "reproducer",
          "Where to put a small graph that goes wrong (a new temporary folder)")
      ->type_name("DIR");
  verify.add_flag_callback(
      "--no-bisect", [&arguments] { arguments.reportOptions["bisect"] = "false"; },
      "Do not look for the cause of a mismatch");

  CLI::App &compile =
      addCommand(app, arguments, "compile", "Write the kernels as text, or as an artifact");
  compile.add_option("-o,--output", arguments.output, "Where to write (standard output)")
      ->type_name("FILE");
  compile
      .add_option("--emit", arguments.emit,
                  "Fused MLIR (the default), a listing, or an artifact and its C header")
      ->type_name("KIND")
      ->check(CLI::IsMember({"fused", "llvm", "asm", "ptx", "object", "shared"}));
  forward(compile, "--name", arguments.exportOptions, "name",
          "What an artifact's C functions start with (the output's name)")
      ->type_name("NAME");
  compile
      .add_flag_callback(
          "--dry-run",
          [&arguments] {
            arguments.dryRun = true;
            arguments.compileOptions["dry_run"] = "true";
          },
          "Report kernels, memory and traffic, with no weights and no device")
      ->excludes("--output", "--emit", "--name");

  CLI::App &cache = *app.add_subcommand("cache", "Show or empty the disk cache of machine code");
  cache.callback([&arguments] { arguments.command = "cache"; });
  cache.add_option("ACTION", arguments.action, "What to do")
      ->type_name("")
      ->required()
      ->check(CLI::IsMember({"info", "clear"}));
  cache.add_flag("--json", arguments.json, "Print one JSON object");
}

void addMachineCommands(CLI::App &app, Arguments &arguments) {
  auto add = [&](const std::string &name, const std::string &help) -> CLI::App & {
    CLI::App &command = *app.add_subcommand(name, help);
    command.callback([&arguments, name] { arguments.command = name; });
    command.add_flag("--json", arguments.json, "Print one JSON object");
    return command;
  };
  add("doctor", "Show what this machine has, and the remedy for what it lacks");
  CLI::App &stress = add("stress", "Load each core or device with kernels whose answers are known");
  auto &options = arguments.reportOptions;
  forward(stress, "--seconds", options, "seconds", "For how long (10)")->type_name("S");
  forward(stress, "--target", options, "target", "cpu (the default), cuda, cuda-sim or opencl")
      ->type_name("NAME");
  forward(stress, "--device", options, "device", "One core or device (all)")->type_name("N");
}

void runCommandLine(int argc, char **argv) {
  Arguments arguments;
  CLI::App app("Compiles tensor graphs to fused kernels, and runs them.", "fusec");
  app.set_version_flag("--version", fmt::format("fusec {}", fusec_version()));
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  addCommands(app, arguments);
  addMachineCommands(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    std::ostringstream text;
    app.exit(request, text);
    return writeStandardOutput(text.str());
  } catch (const CLI::ParseError &error) {
    fail<UsageError>(Place("fusec"), "{}; see 'fusec --help'", error.what());
  }
  if (arguments.command.empty())
    fail<UsageError>(Place("fusec"), "a command is needed: run, bench, explain, verify, compile, "
                                     "cache, doctor or stress; see 'fusec --help'");
  for (llvm::StringRef pair : arguments.assumed)
    arguments.inputOptions["assume." + pair.rsplit('=').first.str()] = pair.rsplit('=').second;
  execute(arguments);
}

} // namespace
} // namespace fusec

int main(int argc, char **argv) {
  // A closed pipe or a limit on file size then fails the write, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    fusec::runCommandLine(argc, argv);
    return 0;
  } catch (const fusec::ClosedPipe &) {
    return 1;
  } catch (const fusec::UsageError &error) {
    fusec::tell(fmt::format("{}\n", error.what()));
    return 2;
  } catch (const fusec::Error &error) {
    fusec::tell(fmt::format("{}\n", error.what()));
  } catch (const std::bad_alloc &) {
    std::cerr << "fusec: error: out of memory\n";
  } catch (const std::exception &error) {
    std::cerr << "fusec: error: " << error.what() << '\n';
  }
  return 1;
}
