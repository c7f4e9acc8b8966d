package config

import (
	"fmt"
	"strings"
	"testing"
)

const kafkaWith = "store: memory\npipelines: {p: {from: {kafka: {sasl: %s}}}}"

func TestATypoShowsNoSecret(t *testing.T) {
	const upstreamWith = "store: memory\nupstreams: {a: {url: 'http://h', limits: [rate: 1/s], %s}}"
	for place, typos := range map[string][]string{
		kafkaWith: {
			"{password:SEKRET}", "{password: abc,SEKRET}", "{password: abc, SEKRET}", "{password: *SEKRET}", "{password SEKRET}", "{password=SEKRET}",
			"{password: abc,SEKRET: x}", "{password: a,b,SEKRET: x}", "{password:SEKRET: x}", "{password SEKRET: x}", "{password: a,SEKRET,SEKRET}",
			"{mechanism: plain password:SEKRET}", "{<<: {password:SEKRET}}", "{oauth2: {client_secret:SEKRET}}", "{extensions: {a:SEKRET}}",
		},
		upstreamWith: {
			"headers: {Authorization:Bearer SEKRET}", "headers: {X-Key: abc,SEKRET}", "headers: {X-Key:SEKRET: x}", "headers: {X-Key: *SEKRET}",
			"oauth2: {client_secret: abc,SEKRET}", "oauth2: {params: {refresh_token:SEKRET}}", "header_files: {X-Key:SEKRET}",
			"tenants: {t: {headers: {X-Key:SEKRET}}}", "tenants: {t: {url:https://u:SEKRET@h}}", "tenants: {t:SEKRET}", "timeout: 5s url:https://u:SEKRET@h",
		},
		"\n%s": {
			"{store:redis://:SEKRET@h}", "{store: redis://:abc,SEKRET@h}", "store: *SEKRET", "admin: here\n  store:redis://:SEKRET@h",
			"pipelines: {p: {request: {form: {key:SEKRET}}}}", "pipelines: {p: {request: {body: {key: abc,SEKRET}}}}",
		},
	} {
		for _, typo := range typos {
			_, err := Parse("c.yaml", fmt.Appendf(nil, place, typo))
			text, hinted := fmt.Sprint(err), false
			for line := range strings.Lines(text) {
				hinted = hinted || strings.HasPrefix(line, "c.yaml:2: ") && strings.Contains(line, "put quotes around")
			}
			if !hinted || strings.Contains(text, "SEKRET") {
				t.Errorf("%s: got %s", typo, text)
			}
		}
	}
}

func TestAMisspeltKeyBesideASecretIsNamed(t *testing.T) {
	for sasl, key := range map[string]string{
		"{pasword: SEKRET}": "pasword", "{password: SEKRET, user nme: u}": "user nme", "{mechanism: plain,usrname: u}": "usrname",
	} {
		_, err := Parse("c.yaml", fmt.Appendf(nil, kafkaWith, sasl))
		if text := fmt.Sprint(err); !strings.Contains(text, "sasl."+key+": there is no such key here: choose from mechanism") || strings.Contains(text, "SEKRET") {
			t.Errorf("%s: got %s", sasl, text)
		}
	}
}
