// Go's net/http, on HTTP/1.1 or (VARIANT=http2) HTTP/2. It needs Go 1.24.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

func newClient() *http.Client {
	var protocols http.Protocols
	http2 := os.Getenv("VARIANT") == "http2"
	protocols.SetHTTP1(!http2)
	protocols.SetHTTP2(http2)
	protocols.SetUnencryptedHTTP2(http2)
	return &http.Client{Transport: &http.Transport{Protocols: &protocols}}
}

func call(client *http.Client, id string) (string, error) {
	response, err := client.Post(os.Getenv("URL")+"/work?id="+id, "text/plain", strings.NewReader("x"))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}

func main() {
	workers, _ := strconv.Atoi(os.Getenv("WORKERS"))
	pause, _ := time.ParseDuration(os.Getenv("PAUSE_MS") + "ms")
	shared := newClient()
	for worker := range workers {
		client := shared
		if os.Getenv("SHARED") == "" {
			client = newClient()
		}
		go func() {
			for n := 0; ; n++ {
				id := fmt.Sprintf("%d-%d", worker, n)
				if answer, err := call(client, id); err != nil {
					fmt.Println("failed", id, err)
					time.Sleep(250 * time.Millisecond)
				} else {
					fmt.Println("ok", id, answer)
				}
				time.Sleep(pause)
			}
		}()
	}
	select {}
}
