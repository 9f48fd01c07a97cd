#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Runtime.CompilerServices;
    using Python.Runtime;

    /// <summary>The only code that touches pythonnet.</summary>
    internal static class EmbeddedPython
    {
        // Runs before the package can be imported: on Windows, an embedded Python may overlook a virtual environment.
        private const string AddSiteFolders = @"
import site, sys
if 'bridge.hosting' not in sys.modules:
    for folder in folders:
        if folder not in sys.path:
            site.addsitedir(folder)
";

        // Not inlined, so that a missing Python.Runtime.dll is thrown where the caller can catch it.
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static IPolicy Load(PythonInstallation python, string model, string? actionSpace, string? observationSpace, string? algorithm)
        {
            Start(python);
            using (Py.GIL())
            {
                try
                {
                    using PyList folders = ToList(python.SiteFolders);
                    using (PyModule scope = Py.CreateScope())
                    {
                        scope.Set("folders", folders);
                        scope.Exec(AddSiteFolders);
                    }
                    using PyObject module = Py.Import("bridge.hosting.embedded");
                    using PyList given = ToList(actionSpace, observationSpace, algorithm);
                    using var path = new PyString(model);
                    return Adopt(module.InvokeMethod("open_host", folders, path, given));
                }
                catch (PythonException error)
                {
                    throw Translate(error);
                }
            }
        }

        private static void Start(PythonInstallation python)
        {
            // An editor may load this assembly again, so neither the lock nor the flag can be a static of ours.
            lock (typeof(PythonEngine))
            {
                if (PythonEngine.IsInitialized)
                {
                    return;
                }
                try
                {
                    Runtime.PythonDLL = python.Library;
                    PythonEngine.ProgramName = python.Executable;

                    // pythonnet saves its state with BinaryFormatter as it shuts down, which .NET 8 forbids.
                    // Mono allows it, and needs that state again when Unity reloads the domain.
                    if (Type.GetType("Mono.Runtime") == null)
                    {
                        RuntimeData.FormatterType = typeof(NoopFormatter);
                    }
                    PythonEngine.Initialize();
                }
                catch (Exception error) when (!(error is OutOfMemoryException))
                {
                    throw new PolicyException(
                        Codes.BadInput,
                        $"Python cannot be started from {python.Library} ({error.GetBaseException().Message}). "
                        + "Check that it suits this processor and this Python.Runtime.dll, then start the program again.",
                        error);
                }

                // pythonnet's shutdown ends by releasing the GIL, and up to Python 3.11 it aborts the process if
                // another thread holds it just then. So the thread that shuts down takes it first.
                PythonEngine.AddShutdownHandler(() =>
                {
                    ExitGate.Close();
                    GC.SuppressFinalize(Py.GIL());
                });

                // Until it lets go, the thread that started Python keeps every other thread out.
                PythonEngine.BeginAllowThreads();
            }
        }

        private static IPolicy Adopt(PyObject host)
        {
            try
            {
                return HostedPolicy.Create(
                    Get<int>(host, "version"), Get<string>(host, "description"), Get<long>(host, "step"), Get<long>(host, "act"), () => Release(host));
            }
            catch (PolicyException)
            {
                host.Dispose();
                throw;
            }
        }

        private static void Release(PyObject host)
        {
            // pythonnet shuts itself down as the process exits, maybe before the game disposes of its policies.
            if (PythonEngine.IsInitialized)
            {
                using (Py.GIL())
                using (host)
                {
                    host.InvokeMethod("close").Dispose();
                }
            }
        }

        private static PolicyException Translate(PythonException error)
        {
            bool isRefusal = error.Type.Name == "BridgeError" && error.Value != null;
            return isRefusal
                ? new PolicyException(Get<string>(error.Value!, "code"), error.Message)
                : new PolicyException(Codes.Internal, $"{error.Type.Name}: {error.Message}");
        }

        private static PyList ToList(params string?[] texts)
        {
            var list = new PyList();
            foreach (string? text in texts)
            {
                using PyObject item = text.ToPython();
                list.Append(item);
            }
            return list;
        }

        private static T Get<T>(PyObject owner, string name)
        {
            using PyObject value = owner.GetAttr(name);
            return value.As<T>();
        }
    }
}
