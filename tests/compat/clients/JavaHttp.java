import java.io.FileInputStream;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.Executors;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** Java's HttpClient: HTTP/2 on an https URL, and else HTTP/1.1. */
public class JavaHttp {
    static final String URL = System.getenv("URL");

    static HttpClient newClient() throws Exception {
        var store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        try (var file = new FileInputStream(System.getenv("SSL_CERT_FILE"))) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);
        var version = URL.startsWith("https") ? HttpClient.Version.HTTP_2 : HttpClient.Version.HTTP_1_1;
        return HttpClient.newBuilder().sslContext(tls).version(version).build();
    }

    static Void work(HttpClient client, int worker) throws InterruptedException {
        for (int n = 0; ; n++) {
            var id = worker + "-" + n;
            var request = HttpRequest.newBuilder(URI.create(URL + "/work?id=" + id))
                    .POST(HttpRequest.BodyPublishers.ofString("x")).build();
            try {
                var answer = client.send(request, HttpResponse.BodyHandlers.ofString()).body().strip();
                System.out.println("ok " + id + " " + answer);
            } catch (IOException error) {
                System.out.println("failed " + id + " " + error);
                Thread.sleep(250);
            }
            Thread.sleep(Long.parseLong(System.getenv("PAUSE_MS")));
        }
    }

    public static void main(String[] arguments) throws Exception {
        var threads = Executors.newCachedThreadPool();
        var shared = newClient();
        for (int i = 0; i < Integer.parseInt(System.getenv("WORKERS")); i++) {
            var worker = i;
            var client = System.getenv("SHARED").isEmpty() ? newClient() : shared;
            threads.submit(() -> work(client, worker));
        }
    }
}
