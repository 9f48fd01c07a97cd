// Stand-ins for Unreal's paths, files and processes. The project is the working folder, and a process is a real one.
#pragma once

#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <thread>

struct FPaths {
  static FString ProjectDir() { return "./"; }
  static FString Combine(const FString& Folder, const FString& Name) {
    return (std::filesystem::path(Folder.Text) / Name.Text).c_str();
  }
  static FString ConvertRelativePathToFull(const FString& Path) {
    return std::filesystem::absolute(Path.Text).c_str();
  }
  static FString ConvertRelativePathToFull(const FString& Base, const FString& Path) {
    return Combine(Base, Path);
  }
  static FString GetCleanFilename(const FString& Path) {
    return std::filesystem::path(Path.Text).filename().c_str();
  }
};

struct FFileHelper {
  static bool LoadFileToString(FString& Result, const char* Path) {
    std::ifstream File(Path);
    return static_cast<bool>(std::getline(File, Result.Text, '\0'));
  }
};

struct FPlatformProcess {
  static std::uint32_t GetCurrentProcessId() { return getpid(); }
};

template <class A>
struct TDelegate {
  void BindLambda(std::function<void(A)> Lambda) { Listener = Lambda; }
  std::function<void(A)> Listener;
};

class FMonitoredProcess {
 public:
  /// Every process so far, for a test that kills one.
  static inline std::vector<pid_t> Launched;

  FMonitoredProcess(const FString& Program, const FString& Parameters, bool) : Words{Program.Text} {
    std::istringstream Line(Parameters.Text);
    for (std::string Word; Line >> std::quoted(Word);) Words.push_back(Word);
  }

  ~FMonitoredProcess() {
    if (!Monitor.joinable()) return;
    if (!bHasEnded) kill(Child, SIGTERM);
    Monitor.join();
  }

  TDelegate<FString>& OnOutput() { return Output; }
  TDelegate<int32>& OnCompleted() { return Completed; }

  bool Launch() {
    std::vector<char*> Arguments;
    for (std::string& Word : Words) Arguments.push_back(Word.data());
    Arguments.push_back(nullptr);
    int Pipe[2];
    if (pipe(Pipe) != 0) return false;
    posix_spawn_file_actions_t Files;
    posix_spawn_file_actions_init(&Files);
    for (const int Stream : {1, 2}) posix_spawn_file_actions_adddup2(&Files, Pipe[1], Stream);
    const int Error = posix_spawn(&Child, Arguments[0], &Files, nullptr, Arguments.data(), environ);
    posix_spawn_file_actions_destroy(&Files);
    close(Pipe[1]);
    if (Error != 0) return close(Pipe[0]), false;
    Launched.push_back(Child);
    Monitor = std::thread([this, Source = Pipe[0]] { Relay(Source); });
    return true;
  }

 private:
  void Relay(int Source) {
    std::string Line;
    for (char Letter; read(Source, &Letter, 1) == 1;) {
      if (Letter == '\n') Output.Listener(std::exchange(Line, {}).c_str());
      if (Letter != '\n') Line += Letter;
    }
    close(Source);
    int Outcome = 0;
    bHasEnded = true;
    waitpid(Child, &Outcome, 0);
    Completed.Listener(Outcome);
  }

  std::vector<std::string> Words;
  TDelegate<FString> Output;
  TDelegate<int32> Completed;
  pid_t Child = 0;
  std::atomic<bool> bHasEnded{false};
  std::thread Monitor;
};
