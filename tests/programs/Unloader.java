import java.io.FileInputStream;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;

/** Loads and unloads two classes of equal size alternately, so that they share metaspace addresses. */
public final class Unloader {
    public static final class Loadavg {
        public static void read_loadavg() throws IOException {
            try (var stream = new FileInputStream("/proc/loadavg")) {
                stream.read(new byte[256]);
            }
        }
    }

    public static final class Version {
        public static void read_version() throws IOException {
            try (var stream = new FileInputStream("/proc/version")) {
                stream.read(new byte[256]);
            }
        }
    }

    private static void runClass(String className, String methodName) throws Exception {
        try (var loader = new URLClassLoader(new URL[] {Path.of("").toUri().toURL()}, null)) {
            var method = loader.loadClass("Unloader$" + className).getMethod(methodName);
            for (int index = 0; index < 5000; index++) {
                method.invoke(null);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int round = 0; round < 6; round++) {
            runClass("Loadavg", "read_loadavg");
            System.gc();
            runClass("Version", "read_version");
            System.gc();
        }
    }
}
